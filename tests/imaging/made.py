"""Small CT and PET files for tests, made with pydicom and nibabel alone."""

import nibabel as nib
import numpy as np
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, PositronEmissionTomographyImageStorage, generate_uid

AXIAL = (1, 0, 0, 0, 1, 0)
PRONE = (-1, 0, 0, 0, -1, 0)
FEET_FIRST = (-1, 0, 0, 0, 1, 0)
BEAD_MM = np.array([14.0, -8.0, 6.0])  # on the patient's left and front
RAS = np.diag([-1.0, -1, 1, 1])


def anatomy(position_mm, bead_hu=3000):
    """An oval of textured tissue in air, with one bead."""
    x, y, z = np.moveaxis(position_mm, -1, 0)
    hu = np.where(np.hypot(x / 34, y / 26) < 1, np.rint(30 * np.sin(x / 5) + y + z), -1000)
    return np.where(np.linalg.norm(position_mm - BEAD_MM, axis=-1) < 4.5, bead_hu, hu).astype(np.int16)


def grid_affine(shape=(48, 40, 8), spacing=(2.0, 2.0, 3.0)):
    affine = np.diag([*spacing, 1.0])
    affine[:3, 3] = [*(-(np.array(shape[:2]) - 1) / 2 * spacing[:2]), -6]
    return affine


def sampled(affine, shape=(48, 40, 8), **options):
    return anatomy(np.moveaxis(np.indices(shape), 0, -1) @ affine[:3, :3].T + affine[:3, 3], **options)


def bead_mm(volume, threshold=1500):
    return volume.position_mm(np.argwhere(volume.values > threshold).mean(axis=0))


def save_nifti(path, values, lps_affine=None):
    affine = grid_affine() if lps_affine is None else lps_affine
    nib.save(nib.Nifti1Image(values, RAS @ affine, dtype=values.dtype), path)
    return path


def item(**attributes):
    result = Dataset()
    result.update(attributes)
    return result


def image(stored, origin_mm, orientation=AXIAL, spacing_mm=(2.0, 2.0), **attributes):
    """One slice, from stored values [i, j]. An attribute of None is left out."""
    data = item(
        SOPClassUID=CTImageStorage,
        SOPInstanceUID=generate_uid(),
        StudyInstanceUID="1.2.3",
        SeriesInstanceUID="1.2.3.4",
        FrameOfReferenceUID="1.2.3.9",
        PatientID="P1",
        Modality="CT",
        ImageType=["ORIGINAL", "PRIMARY", "AXIAL"],
        SeriesNumber=2,
        ImagePositionPatient=[f"{mm:.4f}" for mm in origin_mm],
        ImageOrientationPatient=[f"{cosine:.7f}" for cosine in orientation],
        PixelSpacing=[f"{mm:.6g}" for mm in spacing_mm[::-1]],
        SliceThickness=3,
        Rows=stored.shape[1],
        Columns=stored.shape[0],
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        BitsAllocated=16,
        BitsStored=16,
        HighBit=15,
        PixelRepresentation=int(stored.dtype.kind == "i"),
        RescaleSlope=1,
        RescaleIntercept=0,
    )
    data.add_new("PixelData", "OW", stored.T.tobytes())
    for keyword, value in attributes.items():
        data.pop(keyword, None)
        if value is not None:
            setattr(data, keyword, value)
    return data


def save(data, path, syntax=ExplicitVRLittleEndian):
    data.file_meta = FileMetaDataset(item(TransferSyntaxUID=syntax))
    data.is_little_endian, data.is_implicit_VR = True, syntax.is_implicit_VR
    path.parent.mkdir(parents=True, exist_ok=True)
    data.save_as(path, write_like_original=False)
    return path


def ct_slices(heights_mm=range(-6, 18, 3), orientation=AXIAL, bead_hu=3000, **attributes):
    """Slices of `anatomy` whose centres lie on the table's axis, stored unsigned with an intercept as most CTs are."""
    along, down = 2 * np.reshape(orientation, (2, 3))
    i, j = np.indices((48, 40))[..., None]
    slices = []
    for height in heights_mm:
        origin = np.array([0, 0, height]) - 23.5 * along - 19.5 * down
        stored = (anatomy(origin + i * along + j * down, bead_hu) + 1024).astype(np.uint16)
        slices.append(image(stored, origin, orientation, **{"RescaleIntercept": -1024, "KVP": 100, **attributes}))
    return slices


def save_series(slices, folder, prefix="image"):
    for number, data in enumerate(slices):
        save(data, folder / f"{prefix}{number:03}.dcm")
    return folder


def volume_slices(values, affine, **attributes):
    """An axial volume as slices. Fractions are kept by a slope for each slice, as a PET's are."""
    slices = []
    for k, plane in enumerate(np.moveaxis(values, 2, 0)):
        slope = 1 if values.dtype.kind == "i" else float(f"{max(plane.max(), 1e-6) / 32000:.5g}")
        stored, origin = np.rint(plane / slope).astype(np.int16), (affine @ [0, 0, k, 1])[:3]
        slices.append(image(stored, origin, AXIAL, np.diag(affine)[:2], RescaleSlope=slope, **attributes))
    return slices


def pet_attributes(drug=(), **attributes):
    """70 kg, and 140 MBq one half-life before the scan: 1000 Bq/mL is an SUV of 1."""
    given = {
        "RadionuclideTotalDose": 140e6,
        "RadionuclideHalfLife": 3600,
        "RadiopharmaceuticalStartTime": "100000",
        **dict(drug),
    }
    return {
        "SOPClassUID": PositronEmissionTomographyImageStorage,
        "SeriesInstanceUID": "1.2.3.5",
        "SeriesNumber": 3,
        "Modality": "PT",
        "ImageType": ["ORIGINAL", "PRIMARY"],
        "Units": "BQML",
        "CorrectedImage": ["DECY", "ATTN", "SCAT"],
        "DecayCorrection": "START",
        "PatientWeight": 70,
        "SeriesDate": "20250102",
        "SeriesTime": "110000",
        "AcquisitionDate": "20250102",
        "AcquisitionTime": "110000",
        "RadiopharmaceuticalInformationSequence": [item(**{k: v for k, v in given.items() if v is not None})],
        **attributes,
    }
