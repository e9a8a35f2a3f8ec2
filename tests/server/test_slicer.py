"""Slicer's stock module and the companion, on real MRML nodes, against the real server with its login on."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from petac.imaging.orientation import reorient_like
from petac.imaging.volume import Volume
from petac.resources import resource
from petac.server.accounts import Accounts, Role
from petac.server.datastore import open_datastore
from petac.server.results import Results
from petac.server.site import open_site
from tests.server.phantoms import ct, is_implant, metal_mask, saved, write_dicom
from tests.server.running import running_server, slicer_module_folder

pytestmark = pytest.mark.browser

LOGIN = ["kim", "a long password"]
FEET_FIRST_PRONE = np.array([[3.0, 0, 0, -90], [0, -3.0, 0, 80], [0, 0, -4.0, 10], [0, 0, 0, 1]])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slicer")
    for number, name in enumerate(("nmar", "dli_mar", "dlp_mar", "edited", "cropped", "again")):
        saved(ct(number), folder / "studies" / f"{name}.nii.gz")
    write_dicom(Volume(ct().values, FEET_FIRST_PRONE), folder / "studies" / "prone", "prone", PatientID="prone")
    write_dicom(ct(), folder / "studies" / "tilted", "tilted", shear_mm=1.2, PatientID="tilted")
    for name in ("sino2mumap", "head"):
        shutil.copyfile(resource("sample-data") / "head.zip", folder / "studies" / f"{name}.zip")
    Accounts(open_site(str(folder / "studies"), folder / "site")).add(*LOGIN, Role.ADMIN)
    with running_server(folder / "studies", folder) as server:
        yield server


@pytest.fixture(scope="module")
def datastore(server):
    return open_datastore(server.site)


@pytest.fixture(scope="module")
def desk(server, tmp_path_factory):
    if "PETAC_SLICER_PYTHON" not in os.environ:
        pytest.fail("Set PETAC_SLICER_PYTHON to a Python that has slicer-core and requests")
    command = [
        os.environ["PETAC_SLICER_PYTHON"],
        "-P",
        "-Xfaulthandler",
        Path(__file__).with_name("slicer_desk.py"),
        server.url,
    ]
    command += [tmp_path_factory.mktemp("desk"), slicer_module_folder(), resource("plugin/slicer")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def call(method, *arguments, **options):
            print(json.dumps([method, arguments, options]), file=process.stdin, flush=True)
            answer, errors = json.loads(process.stdout.readline())
            assert not errors, "\n".join(errors)
            return Volume(**np.load(answer)) if method in ("segment", "volume") else answer

        yield call


def open_case(desk, name, **settings):
    desk("start", LOGIN, **settings)
    assert desk("next_sample", "uncertainty", case=name) == name


def points(volume, value=1):
    """Where the voxels of that value lie in the patient."""
    return set(map(tuple, volume.position_mm(np.argwhere(volume.values == value)).round(2).tolist()))


def stored(datastore, name):
    return datastore.labels.latest(datastore.case(name)).read()


def assert_same(found, expected):
    found = reorient_like(found, expected.affine)  # Slicer flips a left-handed volume as it loads it
    assert np.allclose(found.affine, expected.affine, atol=1e-3)
    assert np.array_equal(found.values, expected.values)


@pytest.mark.parametrize("model", ["nmar", "dli_mar", "dlp_mar", "sino2mumap"])
def test_each_models_result_goes_round_trip(desk, datastore, model):
    open_case(desk, model)
    desk("infer", model)
    result = Results(datastore).run(datastore.case(model), model)
    names = ["soft_tissue", "bone"] if model == "sino2mumap" else ["metal"]
    for value, name in enumerate(names, 1):
        assert points(desk("segment", name)) == points(result.volume("label"), value) != set()

    status, nodes = desk("companion", False)
    titles = {"ct": "corrected CT", "mu": "mu-map", "uncertainty": "uncertainty"}
    titles = {name: f"{model} {title}" for name, title in titles.items() if name in result.summary["volumes"]}
    assert nodes == [model, *titles.values()]
    assert result.summary["model_version"] in status
    for name, title in titles.items():
        assert_same(desk("volume", title), result.volume(name))

    desk("submit")
    assert_same(stored(datastore, model), result.volume("label"))
    assert "from the submitted label" in desk("companion", False)[0]
    desk("infer", model, use_submitted_label=False)
    assert "from its own label" in desk("companion", False)[0]


@pytest.mark.parametrize(
    ("name", "extension"),
    [("edited", ".nii.gz"), ("prone", ".nii.gz"), ("tilted", ".nii.gz"), ("cropped", ".seg.nrrd")],
)
def test_painted_voxels_are_stored_after_a_segment_is_deleted_and_come_back(desk, datastore, name, extension):
    open_case(desk, name, fileExtension=extension)
    painted = datastore.image(datastore.case(name)).position_mm(np.array([[45, 20, 4], [46, 20, 4]]))
    expected = points(desk("segment", "metal")) | set(map(tuple, painted.round(2).tolist()))
    desk("paint", "metal", painted.tolist())
    desk("delete_segment", "soft_tissue")
    desk("submit")
    assert points(stored(datastore, name)) == expected
    assert len(expected) > 2

    open_case(desk, name)
    assert points(desk("segment", "metal")) == expected


def test_reordered_segments_keep_their_meaning(desk, datastore):
    open_case(desk, "head")
    expected = [points(desk("segment", name)) for name in ("soft_tissue", "bone")]
    desk("move_segment", "soft_tissue", 2)
    desk("move_segment", "metal", 0)
    desk("submit")
    assert [points(stored(datastore, "head"), value) for value in (1, 2)] == expected
    assert all(expected)

    desk("delete_segment", "soft_tissue")
    desk("submit")
    assert [points(stored(datastore, "head"), value) for value in (1, 2)] == [set(), expected[1]]


def test_the_stock_module_opens_a_corrected_volume(desk, datastore):
    desk("start", LOGIN)
    desk("next_sample", "review", case="again", show="corrected")
    assert_same(desk("volume"), Results(datastore).run(datastore.case("again"), "dli_mar").volume("ct"))


def test_the_companion_runs_again_from_the_edits_and_replaces_its_volumes(desk, datastore):
    open_case(desk, "again")
    _, first_nodes = desk("companion", False)
    before = desk("volume", "again corrected CT")
    desk("paint", "metal", ct().position_mm(np.argwhere(np.roll(metal_mask(5).values, 3, axis=0))).tolist())
    desk("move_segment", "metal", 1)
    _, nodes = desk("companion", True)

    mask = desk("segment", "metal")
    expected = Results(datastore).run(datastore.case("again"), "dli_mar", mask).volume("ct")
    assert nodes == first_nodes
    assert_same(desk("volume", "again corrected CT"), expected)
    assert not np.array_equal(before.values, expected.values)

    desk("paint", "bone", [[0, 1, 10]])
    assert desk("companion", True)[0] == "a CT is labelled with metal: rename or empty 'bone'"


def test_a_volume_opened_in_slicer_is_corrected_and_then_submitted(desk, datastore, tmp_path):
    path = saved(Volume(ct(7).values, FEET_FIRST_PRONE), tmp_path / "local.nrrd")
    desk("start", LOGIN)
    desk("open_file", str(path), "my volume")
    desk("infer", "nmar")
    found = desk("segment", "metal")
    assert is_implant(found.values, 7)
    assert np.allclose(found.affine, FEET_FIRST_PRONE)
    assert "my volume corrected CT" in desk("companion", True)[1]
    desk("submit")
    assert points(stored(datastore, "my volume")) == points(found)


def test_training_starts_with_its_options_shows_progress_and_stops(desk, server):
    desk("start", LOGIN)
    desk("train", "dli_mar", multi_gpu=True)
    token = server.client().auth_token(*LOGIN)
    assert server.client(token=token).train_status()["request"]["multi_gpu"] is True
    assert desk("training_percent") == 1
    desk("stop_training")
    assert desk("training_percent") == 100
