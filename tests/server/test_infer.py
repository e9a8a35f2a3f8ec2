import os
import shutil
from dataclasses import replace
from pathlib import Path
from threading import Event, Thread

import numpy as np
import pytest

from petac.imaging.ct import read_ct
from petac.imaging.files import read_volume
from petac.imaging.volume import Volume
from petac.jobs.mar import correct_scan
from petac.learning.store import ModelStore
from petac.resources import resource
from petac.server.models import MODELS
from tests.server.phantoms import AFFINE, SHAPE, ct, is_implant, metal_mask, refusal, saved, write_dicom


def test_the_label_comes_by_default_and_each_volume_is_the_librarys(api, studies):
    assert is_implant(api.volume(api.infer("nmar", "two")).values, 1)
    expected = correct_scan(read_ct(studies / "two.nii.gz"), method="nmar")
    for name, volume in (("ct", expected.ct), ("mu", expected.mu)):
        found = api.volume(api.infer("nmar", "two", result=name))
        assert np.array_equal(found.values, volume.values)
        assert np.allclose(found.affine, AFFINE)


def test_nifti_has_the_inputs_grid_and_nrrd_the_viewers(api, studies):
    order = [2, 0, 1]
    saved(Volume(ct().values.transpose(order), AFFINE[:, [*order, 3]]), studies / "turned.nii.gz")
    assert is_implant(api.volume(api.infer("nmar", "turned")).values.transpose(np.argsort(order)))

    write_dicom(ct(), studies / "tilted", shear_mm=1.2)
    shown = api.volume(api.get("/datastore/image?image=tilted"))
    assert api.volume(api.infer("nmar", "tilted", result_extension=".nrrd")).same_grid(shown)
    assert api.volume(api.infer("nmar", "tilted")).same_grid(read_ct(studies / "tilted").volume())


@pytest.mark.parametrize("name", ["label", "ct", "mu"])
def test_an_export_made_with_the_result_is_the_one_made_later(api, studies, name):
    write_dicom(ct(), studies / "tilted", shear_mm=1.2)
    first = api.volume(api.infer("nmar", "tilted", result=name))
    later = api.volume(api.infer("nmar", "tilted", result=name, result_extension=".nii"))
    assert np.array_equal(first.values, later.values)
    assert first.same_grid(later)


def test_stock_ohif_gets_plain_bytes(api):
    response = api.infer(
        "nmar", "one", metal_mask(), result_extension=".nrrd", result_dtype="uint8", result_compress=False
    )
    assert response.content.endswith(b"\n\n" + metal_mask().values.tobytes("F"))


def test_a_fixed_label_changes_the_ct_and_the_mu_map(api):
    fixed = metal_mask().with_values(metal_mask().values | np.roll(metal_mask().values, 3, axis=0))

    def run(label=None, **params):
        return [api.volume(api.infer("nmar", "one", label, result=name, **params)).values for name in ("ct", "mu")]

    own, tried = run(), run(fixed)
    assert api.stored("one").status_code == 404
    api.submit("one", fixed)
    assert np.array_equal(run(), tried)
    assert not any(np.array_equal(before, after) for before, after in zip(own, tried, strict=True))
    assert np.array_equal(run(use_submitted_label=False), own)
    assert np.array_equal(api.volume(api.infer("nmar", "one")).values, fixed.values)
    assert api.infer("nmar", "one", output="json").json()["label_source"] == "submitted"


def test_an_empty_label_leaves_the_ct_as_it_was(api):
    api.submit("one", Volume(np.zeros(SHAPE, np.uint8), AFFINE))
    assert np.array_equal(api.volume(api.infer("nmar", "one", result="ct")).values, ct().values)


def test_a_fixed_label_changes_a_sinograms_mu_map(api, studies):
    shutil.copyfile(resource("sample-data") / "head.zip", studies / "head.zip")
    label, before = (api.volume(api.infer("sino2mumap", "head", result=name)) for name in ("label", "mu"))
    assert label.same_grid(api.volume(api.get("/datastore/image?image=head")))
    removed = (label.values == 2) & (np.indices(label.values.shape)[0] < label.values.shape[0] // 2)
    api.submit("head", label.with_values(np.where(removed, 1, label.values).astype(np.uint8)))

    after = api.volume(api.infer("sino2mumap", "head", result="mu")).values
    assert before.values[removed].mean() > 0.11
    assert after[removed].mean() == pytest.approx(0.096, abs=0.005)
    assert refusal(api.infer("sino2mumap", "head", result="ct"))[0] == 400


@pytest.mark.parametrize(
    ("model", "case", "params", "status", "cause"),
    [
        ("sino2mumap", "one", {}, 400, "takes a sinogram, and this case is a CT: run dli_mar"),
        ("spleen", "one", {}, 404, "choose from sino2mumap"),
        ("nmar", "three", {}, 404, "no case 'three'"),
        ("nmar", "", {}, 400, "name a case"),
        ("nmar", "one", {"result": "mu", "result_dtype": "uint8"}, 400, "values would be lost"),
        ("nmar", "one", {"material": "cheese"}, 400, "cheese"),
    ],
)
def test_a_request_that_can_be_mended_says_how(api, model, case, params, status, cause):
    found, message = refusal(api.infer(model, case, **params))
    assert found == status
    assert cause in message


def test_only_slicers_own_run_after_next_sample_gets_the_model_that_fits(api):
    case = api.post("/activelearning/random", json={"client_id": "kim"}).json()["id"]
    first, second = (api.infer("sino2mumap", case, None, "json", client_id="kim", result_dtype="uint8") for _ in "12")
    assert (first.json()["model"], first.json()["label_names"]) == ("dli_mar", {"metal": 1})
    assert second.status_code == 400


def test_the_app_object_infers_and_picks_cases_as_monai_labels_do(studies, tmp_path):
    from monailabel.interfaces.utils.app import app_instance

    app = app_instance(str(resource("apps/petac")), str(studies), {"site": str(tmp_path / "site")})
    case = app.next_sample({"strategy": "shuffle"})["id"]
    for _ in range(2):  # callers move the file away, as MONAI Label's sample apps do
        result = app.infer({"model": "nmar", "image": case, "result_extension": ".nrrd"})
        moved = shutil.move(result["file"], tmp_path / "label.nrrd")
        assert is_implant(read_volume(Path(moved)).values, ["one", "two"].index(case))
    assert app.batch_infer({"model": "nmar"})["done"] == app.scoring({"method": "uncertainty"})["done"] == 2
    assert app.info()["name"] == "petac"


def test_an_uploaded_file_is_corrected_and_does_not_become_a_case(api):
    response = api.post("/infer/nmar?output=image", files={"file": api.form(ct(5), "ct.nii.gz")})
    assert is_implant(api.volume(response).values, 5)
    assert api.ids() == ["one", "two"]


def test_the_report_shows_the_cases_name_as_text(api):
    api.upload("<i>three", ct(2))
    page = api.get(api.infer("nmar", "<i>three", output="json").json()["report"]).text
    assert "&lt;i&gt;three" in page
    assert "<i>three" not in page


def test_a_result_is_computed_once_and_dropped_when_long_unused(api, service):
    first = api.infer("nmar", "one", output="json").json()["result_id"]
    result = service.results.find(service.datastore.case("one"), first)
    written = result.path("ct").stat().st_mtime_ns
    assert api.infer("nmar", "one", output="json").json()["result_id"] == first
    assert result.path("ct").stat().st_mtime_ns == written
    assert api.get("/petac/report", params={"image": "two", "result_id": first}).status_code == 404

    os.utime(result.folder, (0, 0))
    api.infer("nmar", "one", metal_mask(3))
    assert api.get("/petac/report", params={"image": "one", "result_id": first}).status_code == 404


def test_info_and_progress_answer_while_a_model_runs(api, monkeypatch):
    started, release, run = Event(), Event(), MODELS["nmar"].run

    def held(order):
        order.progress(2, 5)
        started.set()
        release.wait(60)
        return run(order)

    monkeypatch.setitem(MODELS, "nmar", replace(MODELS["nmar"], run=held))
    with api:  # one event loop for all requests, as in the server
        infer = Thread(target=api.infer, args=("nmar", "one"), kwargs={"progress_id": "mine"})
        infer.start()
        assert started.wait(60)
        seen = api.get("/info/").json()["name"], api.get("/petac/progress?id=mine").json()
        release.set()
        infer.join()
        assert seen == ("petac", {"stage": "running", "done": 2, "total": 5})
        assert api.get("/petac/progress?id=mine").status_code == 404


def test_a_promoted_model_serves_at_once_and_each_result_names_its_own(api, service, promote):
    store = ModelStore(service.site.root)
    packaged = store.card("dli_mar").version
    assert packaged in api.infer("dli_mar", "one", output="json").json()["model_version"]
    before = api.volume(api.infer("dli_mar", "one", result="ct")).values

    promoted = promote(store)
    assert promoted != packaged
    assert promoted in api.infer("dli_mar", "one", output="json").json()["model_version"]
    assert not np.array_equal(api.volume(api.infer("dli_mar", "one", result="ct")).values, before)


def test_damaged_weights_are_an_error_and_not_a_result(api, service, promote):
    store = ModelStore(service.site.root)
    promote(store)
    store.path("dli_mar").write_bytes(b"junk")
    assert api.infer("dli_mar", "one").status_code == 503
    assert api.get("/info/").status_code == 200


def test_a_file_that_is_replaced_while_a_run_waits_leaves_no_result_for_the_old_case(api, studies, monkeypatch):
    def late(order, run=MODELS["nmar"].run):
        saved(ct(5), order.source)
        return run(order)

    with monkeypatch.context() as patched:
        patched.setitem(MODELS, "nmar", replace(MODELS["nmar"], run=late))
        first = api.infer("nmar", "one")
    saved(ct(0), studies / "one.nii.gz")
    assert is_implant(api.volume(api.infer("nmar", "one")).values)
    assert first.status_code == 409


def test_a_viewer_gets_no_result_of_an_image_that_has_replaced_the_one_it_shows(api, studies):
    api.get("/datastore/image?image=one")
    saved(ct(5), studies / "one.nii.gz")
    assert api.infer("nmar", "one").status_code == api.get("/petac/result?image=one&name=ct").status_code == 409
    api.get("/datastore/image?image=one")
    assert is_implant(api.volume(api.infer("nmar", "one")).values, 5)
