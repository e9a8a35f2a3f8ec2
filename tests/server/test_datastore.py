import os
import shutil
import zipfile

import numpy as np
import pytest

from petac.errors import InputError
from petac.imaging.ct import read_ct
from petac.imaging.files import read_volume
from petac.pet.layout import Layout
from petac.pet.scanner import find_scanner
from petac.pet.sinogram import Sinogram
from petac.pet.write import write_sinogram
from petac.server.datastore import open_datastore
from petac.server.errors import SourceError
from petac.server.refreshed import Refreshed
from petac.server.service import Service, Settings
from tests.server.phantoms import Api, ct, metal_mask, refusal, saved, write_dicom


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and "petac-site" not in path.parts}


def small_sinogram(level=1.0):
    layout = Layout.of(find_scanner("Discovery ST"), views=35, bins=41).rebinned()
    return Sinogram.of(np.full(layout.shape, level, np.float32), layout)


def test_every_form_is_listed_at_any_depth_and_nothing_else(api, studies):
    saved(ct(), studies / "pat.1.2.nii.gz")
    saved(ct(), studies / "ward" / "b.nrrd")
    saved(ct(), studies / "ward" / "b.nii")
    saved(metal_mask(), studies / "labels" / "final" / "one.nii.gz")
    write_sinogram(small_sinogram(), studies / "loose.hs")
    write_sinogram(small_sinogram(), studies / "zipped.zip")
    write_dicom(ct(), studies / "smith", "a")
    write_dicom(ct(), studies / "smith", "scout", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    write_dicom(ct(), studies / "smith", "pet", Modality="PT")
    (studies / "notes.txt").write_text("notes")
    (studies / "._one.nii.gz").write_text("left by macOS")
    (studies / "loop").symlink_to(studies)

    objects = api.get("/datastore/?output=all").json()["objects"]
    kinds = {name: entry["image"]["info"]["kind"] for name, entry in objects.items()}
    cts = ["one", "two", "pat.1.2", "ward/b.nrrd", "ward/b.nii", "smith"]
    assert kinds == dict.fromkeys(cts, "ct") | dict.fromkeys(["loose", "zipped"], "sinogram")


def test_two_series_in_a_folder_are_two_cases_and_keep_their_labels(api, studies):
    first = write_dicom(ct(3), studies / "smith", "a")
    assert api.submit("smith", metal_mask(3)).status_code == 200
    second = write_dicom(ct(4), studies / "smith", "b")

    assert api.ids() == sorted(["one", "two", f"smith/{first}", f"smith/{second}"])
    for uid, number in ((first, 3), (second, 4)):
        assert np.array_equal(api.volume(api.get("/datastore/image", params={"image": uid})).values, ct(number).values)
    assert np.array_equal(api.volume(api.stored(first)).values, metal_mask(3).values)
    assert api.stored(second).status_code == 404


def test_a_uid_that_two_images_share_opens_neither(api, studies):
    uid = write_dicom(ct(1), studies / "smith")
    write_dicom(ct(2), studies / "jones")
    assert api.get("/datastore/image", params={"image": uid}).status_code == 409
    assert np.array_equal(api.volume(api.get("/datastore/image?image=jones")).values, ct(2).values)


def test_a_damaged_series_is_listed_and_says_what_is_wrong(api, studies):
    write_dicom(ct(), studies / "smith")
    file = studies / "smith" / "a2.dcm"
    file.write_bytes(file.read_bytes()[:-3000])
    status, cause = refusal(api.get("/datastore/image?image=smith"))
    assert status == 400
    assert "a2.dcm" in cause


def test_the_studies_folder_is_only_read(studies, tmp_path):
    write_dicom(ct(), studies / "smith")
    before = contents(studies)
    api = Api(Service(studies, settings=Settings(score_ahead=0)), tmp_path)
    assert api.upload("three", ct(2)).status_code == api.submit("smith", metal_mask()).status_code == 200
    assert refusal(api.delete("/datastore/?id=one")) == (
        400,
        "only an upload can be removed: petac never changes the studies folder or the PACS",
    )
    assert api.ids() == ["one", "smith", "three", "two"]
    assert contents(studies) == before


def test_labels_move_with_the_studies_folder(studies, tmp_path):
    write_dicom(ct(), studies / "smith")
    api = Api(Service(studies), tmp_path)
    api.submit("smith", metal_mask(1))
    api.submit("one", metal_mask(2))
    moved = shutil.move(studies, tmp_path / "moved")
    api = Api(Service(moved), tmp_path)
    assert np.array_equal(api.volume(api.stored("smith")).values, metal_mask(1).values)
    assert np.array_equal(api.volume(api.stored("one")).values, metal_mask(2).values)


def test_a_replaced_file_does_not_inherit_the_label_even_with_the_same_size_and_time(api, studies):
    path = saved(ct(0), studies / "three.nii")
    api.submit("three", metal_mask())
    stat = path.stat()
    saved(ct(5), path)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))

    assert api.stored("three").status_code == 404
    assert np.array_equal(api.volume(api.get("/datastore/image?image=three")).values, ct(5).values)
    saved(ct(0), path)
    assert api.stored("three").status_code == 200


def test_a_label_drawn_on_an_image_that_was_replaced_meanwhile_is_refused(api, studies):
    api.get("/datastore/image?image=one")
    saved(ct(5), studies / "one.nii.gz")
    assert api.submit("one", metal_mask()).status_code == 409
    api.get("/datastore/image?image=one")
    assert api.submit("one", metal_mask(5)).status_code == 200


def test_a_sinogram_with_new_counts_under_the_same_header_is_a_new_case(service, studies):
    write_sinogram(small_sinogram(1), studies / "head.hs")
    before = service.datastore.case("head")
    write_sinogram(small_sinogram(2), studies / "head.hs")
    assert service.datastore.case("head").key != before.key


def test_an_id_is_never_given_to_another_image_until_its_case_is_removed(api):
    assert api.upload("three", ct(2)).json()["image"] == "three"
    api.submit("three", metal_mask(2))
    assert api.upload("three", ct(2)).status_code == 200
    assert api.upload("three", ct(3)).status_code == api.upload("one", ct(3)).status_code == 409
    assert np.array_equal(api.volume(api.get("/datastore/image?image=three")).values, ct(2).values)
    assert api.stored("three").status_code == 200

    assert api.delete("/datastore/?id=three").json() == {"total": 2, "completed": 0}
    assert api.upload("three", ct(3)).status_code == 200
    assert api.stored("three").status_code == 404


def test_an_upload_with_no_id_is_named_after_its_file(api):
    assert api.upload("", ct(), name="pat.1.2.nii.gz").json()["image"] == "pat.1.2"


def test_a_zip_of_dicom_is_a_ct_with_its_own_identity(api, tmp_path):
    uid = write_dicom(ct(4), tmp_path / "series")
    with zipfile.ZipFile(tmp_path / "series.zip", "w") as archive:
        for path in (tmp_path / "series").iterdir():
            archive.write(path, f"../../{path.name}")
    answer = api.put("/datastore/", files={"file": ("series.zip", (tmp_path / "series.zip").read_bytes())}).json()
    assert (answer["image"], answer["PatientID"], answer["SeriesInstanceUID"]) == ("series", "patient-a", uid)
    assert np.array_equal(api.volume(api.get("/datastore/image", params={"image": uid})).values, ct(4).values)
    assert not list((tmp_path / "site").glob("**/a0.dcm"))


@pytest.mark.parametrize(
    ("member", "method"), [("a.dcm", zipfile.ZIP_LZMA), ("a.dcm", zipfile.ZIP_BZIP2), ("a" * 300, zipfile.ZIP_STORED)]
)
def test_a_zip_that_cannot_be_unpacked_is_refused_by_name(api, tmp_path, member, method):
    with zipfile.ZipFile(tmp_path / "ct.zip", "w", method) as archive:
        archive.writestr(member, bytes(range(256)))
    content = bytearray((tmp_path / "ct.zip").read_bytes())
    content[44:64] = b"z" * 20 if method else content[44:64]
    status, message = refusal(api.put("/datastore/", files={"file": ("ct.zip", bytes(content))}))
    assert (status, message.startswith("ct.zip is damaged")) == (400, True)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("ct.nii.gz", b"", "empty"),
        ("ct.nii.gz", b"junk", "truncated"),
        ("head.zip", b"PK junk", "not a zip"),
        ("head.hs", b"!INTERFILE :=", "as a zip"),
        ("notes.txt", b"notes", "no DICOM image"),
        ("..", b"junk", "plain file name"),
    ],
)
def test_a_bad_upload_names_its_cause_and_leaves_nothing(api, service, name, content, cause):
    status, message = refusal(api.put("/datastore/?image=new", files={"file": (name, content)}))
    assert status == 400
    assert cause in message
    assert api.ids() == ["one", "two"]
    assert not [path for folder in ("uploads", "tmp") for path in (service.site.root / folder).glob("*")]


def test_a_session_is_not_a_case_and_ends_after_a_day(api, service):
    session = api.put("/session/", files={"files": api.form(ct(6), "local.nrrd")}).json()["session_id"]
    assert api.get(f"/session/{session}").status_code == 200
    assert api.ids() == ["one", "two"]
    assert api.submit(session, metal_mask()).status_code == 400

    [folder] = (service.site.root / "sessions").iterdir()
    os.utime(folder, (0, 0))
    service.tidy()
    assert api.get(f"/session/{session}").status_code == 404
    assert not list(service.site.root.rglob("*.nrrd"))


def test_training_gets_labels_patients_and_pairs(api, service, studies):
    write_sinogram(small_sinogram(), studies / "head.hs")
    api.submit("one", metal_mask(4))
    api.put("/datastore/image/info?image=two", data={"info": '{"patient": "one"}'})
    assert api.put("/datastore/image/info?image=head", data={"info": '{"paired_ct": "one"}'}).status_code == 200
    assert api.put("/datastore/image/info?image=two", data={"info": '{"paired_ct": "one"}'}).status_code == 400

    datastore = open_datastore(service.site.root)
    one, two = sorted(datastore.site_cases("ct"), key=lambda case: case.source)
    assert (one.patient, two.patient, two.label_file) == ("one", "one", None)
    assert (one.label, one.key) == (None, datastore.case("one").key)
    assert np.array_equal(read_volume(one.label_file).values, metal_mask(4).values)
    assert [case.source.name for case in datastore.site_cases("ct", most_unlabelled=0)] == ["one.nii.gz"]
    [head] = datastore.site_cases("sinogram")
    assert (head.patient, head.paired_ct) == ("one", studies / "one.nii.gz")


def test_a_label_is_still_saved_while_the_source_is_down(api, studies, tmp_path):
    api.get("/datastore/image?image=one")
    studies.rename(tmp_path / "unmounted")

    assert api.submit("one", metal_mask()).status_code == 200
    assert refusal(api.get("/datastore/?output=all")) == (502, "the studies folder cannot be reached")
    assert api.get("/info/").json()["datastore"] == {
        "total": 2,
        "completed": 1,
        "error": "the studies folder cannot be reached",
    }


def test_a_failed_reading_keeps_the_value_before_it():
    answers = iter([1, SourceError("down"), 3])

    def read():
        if isinstance(answer := next(answers), Exception):
            raise answer
        return answer

    value = Refreshed(read, 0)
    assert [(value.get(force=True), bool(value.error)) for _ in range(3)] == [(1, False), (1, True), (3, False)]


def test_a_series_uid_never_leads_to_an_upload_that_has_its_folders_name(api, studies):
    api.upload("smith", ct(2))
    uid = write_dicom(ct(5), studies / "smith")
    given = api.post("/activelearning/random", json={"case": uid}).json()["id"]
    assert np.array_equal(api.volume(api.get("/datastore/image", params={"image": given})).values, ct(5).values)


def test_an_image_that_is_replaced_while_it_is_read_is_not_kept_as_the_old_one(api, studies, monkeypatch):
    def read_late(source):
        saved(ct(5), source)
        return read_ct(source)

    with monkeypatch.context() as patched:
        patched.setattr("petac.server.datastore.read_ct", read_late)
        assert api.get("/datastore/image?image=one").status_code == 409
    saved(ct(0), studies / "one.nii.gz")
    assert np.array_equal(api.volume(api.get("/datastore/image?image=one")).values, ct(0).values)


def test_checking_that_an_image_exists_does_not_count_as_opening_it(api, studies):
    api.get("/datastore/image?image=one")
    saved(ct(5), studies / "one.nii.gz")
    assert api.head("/datastore/image?image=one").status_code == 200
    assert api.submit("one", metal_mask()).status_code == 409


@pytest.mark.parametrize("damage", ["version", "name", "clash"])
def test_an_odd_zip_is_refused_by_name_and_hides_no_other_case(api, studies, damage):
    with zipfile.ZipFile(studies / "odd.zip", "w") as archive:
        archive.writestr("é", "text")
        archive.writestr("é/a" if damage == "clash" else "a", "text")
    content = bytearray((studies / "odd.zip").read_bytes().replace("é".encode(), b"\xff\xff", 9 * (damage == "name")))
    if damage == "version":
        content[content.index(b"PK\x01\x02") + 6] = 99
    (studies / "odd.zip").write_bytes(content)

    assert api.ids() == ["one", "two"]
    status, cause = refusal(api.put("/datastore/", files={"file": ("odd.zip", bytes(content))}))
    assert status == 400
    assert "odd.zip" in cause


def test_a_sinogram_belongs_to_the_patient_that_its_ct_was_given(api, service, studies):
    write_sinogram(small_sinogram(), studies / "head.hs")
    assert not service.datastore.site_cases("sinogram")
    api.put("/datastore/image/info?image=one", data={"info": '{"patient": "4711"}'})
    api.put("/datastore/image/info?image=head", data={"info": '{"paired_ct": "one"}'})
    assert [case.patient for case in service.datastore.site_cases("sinogram")] == ["4711"]


def test_a_case_that_cannot_be_fetched_does_not_stop_training(api, service, monkeypatch):
    api.submit("two", metal_mask(4))
    lost = {"one"}

    def fetch(case, whole=service.source.fetch):
        if case.id in lost:
            raise InputError("too large")
        return whole(case)

    monkeypatch.setattr(service.source, "fetch", fetch)
    assert [case.patient for case in service.datastore.site_cases("ct")] == ["two"]
    lost.add("two")
    assert [case.refusal for case in service.datastore.site_cases("ct")] == ["it could not be fetched: too large"]


def test_an_upload_that_cannot_be_paired_is_not_kept(api):
    assert api.upload("three", ct(2), paired_ct="one").status_code == 400
    assert api.ids() == ["one", "two"]
