from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import nrrd
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from petac.errors import InputError
from petac.imaging.orientation import reorient_like
from petac.imaging.volume import Volume
from petac.server.label_file import read_label
from tests.server.phantoms import AFFINE, SHAPE, ct, metal_mask, refusal, saved

TISSUES = np.random.default_rng(0).integers(0, 3, (5, 4, 3)).astype(np.uint8)
HEAD = Volume(TISSUES, AFFINE)


@given(st.permutations(range(3)), st.tuples(*[st.sampled_from([1, -1])] * 3), st.sampled_from([".nii.gz", ".nrrd"]))
def test_a_label_in_any_axis_order_lands_on_the_same_voxels(tmp_path_factory, order, signs, suffix):
    turned = reorient_like(HEAD, np.diag([*signs, 1.0])[:, [*order, 3]])
    path = saved(turned, tmp_path_factory.getbasetemp() / f"turned{suffix}")
    assert np.array_equal(read_label(path, HEAD, "sinogram").values, TISSUES)


@given(st.permutations(["soft_tissue", "bone", "metal", "Segment_1"]))
def test_segments_are_mapped_by_name_in_any_order(tmp_path_factory, names):
    sent = np.array([0, names.index("soft_tissue") + 1, names.index("bone") + 1], np.uint8)[TISSUES]
    path = saved(HEAD.with_values(sent), tmp_path_factory.getbasetemp() / "named.nrrd")
    assert np.array_equal(read_label(path, HEAD, "sinogram", names).values, TISSUES)


def test_slicers_cropped_segmentation_file_names_its_own_segments(tmp_path):
    cropped = metal_mask().values[36:43, 15:20, 1:3] * 7
    header = {
        "space": "left-posterior-superior",
        "space directions": AFFINE[:3, :3].T,
        "space origin": ct().position_mm(np.array([36, 15, 1])),
        "Segment0_Name": "Metal",
        "Segment0_LabelValue": "7",
    }
    nrrd.write(str(tmp_path / "label.seg.nrrd"), cropped, header)
    assert np.array_equal(read_label(tmp_path / "label.seg.nrrd", ct(), "ct", ["bone"]).values, metal_mask().values)


def test_a_tilted_cts_label_is_taken_as_slicer_squares_it_up(tmp_path):
    tilted, as_slicer_wrote = AFFINE.copy(), AFFINE.copy()
    tilted[1, 2] = 1.2
    as_slicer_wrote[1:3, 1:3] = [[2.96820116, 0.60642797], [-0.43563947, 4.1318574]]
    path = saved(Volume(metal_mask().values, as_slicer_wrote), tmp_path / "label.nii.gz")
    assert np.array_equal(read_label(path, Volume(ct().values, tilted), "ct").values, metal_mask().values)
    with pytest.raises(InputError, match="voxels off"):
        read_label(path, ct(), "ct")


@pytest.mark.parametrize("label", [metal_mask(), metal_mask().with_values(np.zeros(SHAPE, np.uint8))])
def test_a_label_on_a_few_slices_or_none_is_read_back(api, label):
    assert api.submit("one", label.with_values(label.values * 3), ["soft_tissue", "bone", "metal"]).status_code == 200
    stored = api.volume(api.stored("one"))
    assert np.array_equal(stored.values, label.values)
    assert np.allclose(stored.affine, AFFINE)
    assert api.get("/info/").json()["datastore"] == {"total": 2, "completed": 1}


def test_raw_bytes_run_fastest_along_the_first_axis(api):
    api.submit("one", metal_mask().values.tobytes("F"), name="label.bin")
    assert np.array_equal(api.volume(api.stored("one")).values, metal_mask().values)


def shifted(mm):
    return Volume(metal_mask().values, AFFINE + np.pad([[mm]], ((0, 3), (3, 0))))


@pytest.mark.parametrize(
    ("label", "options", "cause"),
    [
        (b"junk", {}, "truncated"),
        (b"junk", {"name": "label.bin"}, "4 bytes"),
        (Volume(metal_mask().values[:, :, :3], AFFINE), {}, "64 x 56 x 3 voxels"),
        (shifted(3.0), {}, "1.00 voxels off"),
        (shifted(0.6), {}, "0.20 voxels off"),
        (Volume(metal_mask().values, AFFINE @ np.diag([1.01, 1, 1, 1])), {}, "voxels off"),
        (ct(), {}, "value -1000"),
        (metal_mask().with_values(metal_mask().values * np.float32(0.5)), {}, "value 0.5"),
        (metal_mask().with_values(np.full(SHAPE, np.nan, np.float32)), {}, "NaN"),
        (metal_mask(), {"names": ["bone", "metal"]}, "rename or empty 'bone'"),
    ],
)
def test_a_bad_label_names_its_cause_and_the_stored_one_stays(api, label, options, cause):
    api.submit("one", metal_mask(2))
    status, message = refusal(api.submit("one", label, **options))
    assert status == 400
    assert cause in message
    assert np.array_equal(api.volume(api.stored("one")).values, metal_mask(2).values)
    assert len(api.get("/petac/history?image=one").json()) == 1


def test_the_history_keeps_every_label_with_its_author_and_time(api):
    api.submit("one", metal_mask(1))
    api.put(
        "/datastore/label?image=one", files={"label": api.form(metal_mask(2))}, data={"params": '{"client_id":"kim"}'}
    )
    assert np.array_equal(api.volume(api.stored("one")).values, metal_mask(2).values)
    assert api.delete("/datastore/label?id=one&tag=final").json()["completed"] == 0

    history = api.get("/petac/history?image=one").json()
    assert [(entry["number"], entry["author"], entry["withdrawn"]) for entry in history] == [
        (1, "local", False),
        (2, "kim (no login)", False),
        (3, "local", True),
    ]
    assert datetime.now(UTC) - datetime.fromisoformat(history[0]["time"]) < timedelta(hours=1)
    assert api.stored("one").status_code == api.head("/datastore/label?image=one&tag=final").status_code == 404
    assert np.array_equal(api.volume(api.stored("one", number=1)).values, metal_mask(1).values)


def test_only_the_final_tag_completes_a_case(api):
    api.submit("one", metal_mask(), tag="original")
    assert list(api.get("/datastore/?output=all").json()["objects"]["one"]["labels"]) == ["original"]
    assert api.get("/datastore/").json()["completed"] == 0


def test_labels_saved_at_once_all_enter_the_history(service):
    case, labels = service.datastore.case("one"), service.datastore.labels
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: labels.save(case, metal_mask(number), str(number)), range(8)))
    history = labels.history(case)
    assert [label.number for label in history] == list(range(1, 9))
    assert sorted(label.author for label in history) == list("01234567")
    assert all(np.array_equal(label.read().values, metal_mask(int(label.author)).values) for label in history)
