"""A plain volume as a DICOM series."""

from collections.abc import Iterator

from pydicom.dataset import Dataset

from petac.imaging.dicom.headers import ct_header, dataset, make_uid, pet_header
from petac.imaging.dicom.writing import Kind, fingerprint, instances, new_scale, placement
from petac.imaging.volume import Volume


def new_study(patient_id: str, key: str) -> Dataset:
    """The patient, study and frame of reference that all series made with one `key` share."""
    name = "".join(character if character.isprintable() and character not in "\\=" else "_" for character in patient_id)
    name = name.encode()[:64].decode(errors="ignore")
    return dataset(
        SpecificCharacterSet="ISO_IR 192",
        PatientID=name,
        PatientName=name,
        StudyInstanceUID=make_uid("study", key),
        FrameOfReferenceUID=make_uid("frame of reference", key),
    )


def volume_series(
    volume: Volume,
    kind: Kind,
    study: Dataset,
    description: str,
    *,
    number: int = 1,
    series_uid: str | None = None,
    attributes: Dataset | None = None,
) -> Iterator[Dataset]:
    """Instance k + 1 is slice k, with i along its rows; nothing is flipped.

    `study` is `new_study(...)` or any header of an existing study. `attributes` are set on every instance, such as a
    PET's Units (`PROPCNTS` otherwise). Without `series_uid`, the same content always gets the same UIDs.
    """
    values, slices = volume.values, volume.values.shape[2]
    scale = new_scale(values, kind)

    def header(k: int) -> Dataset:
        result = ct_header(study) if kind == "ct" else pet_header(study, "1CM" if kind == "mu" else "PROPCNTS", slices)
        affine = volume.affine.copy()
        affine[:3, 3] = volume.position_mm([0, 0, k])
        for part in (placement(affine, volume.spacing_mm[2]), scale, attributes or Dataset()):
            result.update(part)
        return result

    content = (kind, description, volume.affine.round(3).tolist(), attributes)
    uid = series_uid or make_uid(study.StudyInstanceUID, *content, fingerprint(values))
    return instances(map(header, range(slices)), values, uid, number, description)
