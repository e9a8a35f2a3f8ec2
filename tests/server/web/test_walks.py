"""A clinician's work in OHIF, on a studies folder and on Orthanc, checked voxel by voxel."""

from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest
import requests
from playwright.sync_api import expect

from petac.imaging.files import read_volume
from petac.imaging.orientation import to_lps
from petac.learning.store import ModelStore
from petac.resources import resource
from tests.server.phantoms import saved, write_dicom
from tests.server.running import running_server
from tests.server.web.browser import Viewer, chromium
from tests.server.web.orthanc import LOGIN_SETTINGS, URL, running_orthanc
from tests.server.web.poses import BEAD_MM, FLIPS, IMPLANT_MM, at, flipped, patient, voxels, voxels_of, voxels_of_seg

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module", params=["folder", "orthanc"])
def site(request, tmp_path_factory):
    """Three patients who lie in three ways. In the folder, one of them is a NIfTI file."""
    folder = tmp_path_factory.mktemp(request.param)
    studies, ids = folder / "studies", {}
    for pose in ("FFP", "FFS", "HFP"):
        stored = flipped(patient(), FLIPS[pose])
        if (request.param, pose) == ("folder", "HFP"):
            ids[pose] = saved(stored, studies / "patient-HFP.nii").stem
        else:
            ids[pose] = write_dicom(stored, studies / pose, pose, PatientPosition=pose, PatientName=f"<b>{pose}^Pat")
    with ExitStack() as stack:
        orthanc = None
        if request.param == "orthanc":
            orthanc = stack.enter_context(running_orthanc(tmp_path_factory.mktemp("pacs")))
            orthanc.load(studies)
        server = stack.enter_context(running_server(URL if orthanc else studies, folder / "server", env=LOGIN_SETTINGS))
        yield SimpleNamespace(server=server, orthanc=orthanc, ids=ids, folder=folder)
        assert not any(name in server.log.read_text() for name in ("patient-", "^Pat", *ids.values()))


@pytest.fixture
def viewer(site):
    with chromium() as browser:
        viewer = Viewer(browser.new_context(viewport={"width": 880, "height": 680}), site.server.url)
        viewer.page.goto(site.server.url)
        yield viewer
        assert viewer.faults == []


def download(site, path, **query):
    answer = requests.get(site.server.url + path, params=query)
    answer.raise_for_status()
    (site.folder / "download.nrrd").write_bytes(answer.content)
    return read_volume(site.folder / "download.nrrd")


def stored_label(site, case_id):
    return voxels_of(download(site, "/datastore/label", label=case_id, tag="final"))


def value_at(volume, position_mm):
    return volume.values[tuple(volume.index_of(np.array(position_mm)).round().astype(int))]


def dab(viewer, tool, position_mm, value):
    """Makes a stroke, and checks that it changed that voxel, and none but its neighbours."""
    before = voxels(viewer.shown_label())
    viewer.scroll_to(position_mm[2])
    viewer.dab(tool, position_mm)
    after = voxels(viewer.shown_label())
    changed = after - before if tool == "CircularBrush" else before - after
    assert voxels([(*position_mm, value)]) <= changed
    offsets_mm = np.array(list(after ^ before))[:, :3] - position_mm
    assert np.abs(offsets_mm[:, 2]).max() < 0.1
    assert np.linalg.norm(offsets_mm, axis=1).max() < 5
    return after


def paint_the_bead(viewer):
    """It is on the screen's upper left, as a radiologist expects of the patient's right and front."""
    viewer.scroll_to(BEAD_MM[2])
    assert (np.array(viewer.on_screen(BEAD_MM)) < viewer.on_screen(at(31, 27, 3))).all()
    assert viewer.colour_at(BEAD_MM).min() > 240 > viewer.colour_at(at(48, 20, 3)).max()
    painted = dab(viewer, "CircularBrush", BEAD_MM, 1)
    assert viewer.panel.get_by_text("Your edits are not submitted yet.").is_visible()
    return painted


def run_watching_progress(viewer):
    """So small a case may be done before the first poll, so the run is held back while the poll is answered here."""
    viewer.evaluate(
        """const real = window.fetch, released = new Promise(resolve => (window.release = resolve));
        released.then(() => (window.fetch = real));
        window.fetch = async (url, options) => {
          if (url.startsWith('/petac/progress')) return Response.json({done: 1, total: 4});
          if (url.includes('/run?')) await released;
          return real(url, options);
        };"""
    )
    viewer.button("Run").click()
    expect(viewer.panel.get_by_role("progressbar")).to_have_text("Running the model: 25 %")
    viewer.evaluate("release()")
    assert viewer.error() is None


def check_overlay(viewer, volume, top, position_mm):
    """The PET beneath is grey, so the difference of two channels is the overlay's alone."""
    colours = np.array(viewer.evaluate("return (await import('/ohif/petac/overlay.js')).COLOURS"))
    i, j, k = volume.index_of(position_mm).round().astype(int)
    nearby = volume.values[i - 1 : i + 2, j - 1 : j + 2, k]
    shares = np.linspace(nearby.min(), nearby.max()) / top
    expected = 0.6 * 255 * np.interp(shares, np.linspace(0, 1, len(colours)), colours[:, 0] - colours[:, 2])
    red, _, blue = viewer.colour_at(position_mm, "result")
    assert expected.min() - 4 < red - blue < expected.max() + 4


def check_version(viewer):
    """The panel names it, and notices when the server says that another serves."""
    expect(viewer.panel.get_by_text("Made by")).to_contain_text(ModelStore().card("dli_mar").version)
    warning = viewer.panel.get_by_text("That model no longer serves")
    assert not warning.is_visible()
    viewer.page.route("**/viewer/serving?*", lambda route: route.fulfill(json={"dli_mar": "dli_mar-00000000"}))
    warning.wait_for()
    viewer.page.unroute("**/viewer/serving?*")
    warning.wait_for(state="hidden")


def read_report(viewer):
    with viewer.page.expect_popup() as opened:
        viewer.panel.get_by_role("link", name="Open report").click()
    with opened.value as report:
        expect(report.locator("img").first).to_be_visible()
        return report.inner_text("body")


def send_twice(viewer, site, count):
    viewer.press("Send to PACS")
    assert viewer.panel.get_by_role("status").inner_text() == f"Sent {count} series to the PACS."
    instances = site.orthanc.instance_count()
    viewer.press("Run with this label")
    viewer.press("Send to PACS")
    assert viewer.panel.get_by_role("status").inner_text() == "The PACS already has this result."
    assert site.orthanc.instance_count() == instances


def test_ct(viewer, site):
    case_id = site.ids["FFP"]
    viewer.open_from_list("patient-FFP")
    expect(viewer.page.get_by_text("<b>FFP Pat").first).to_be_visible()
    assert viewer.page.get_by_text("patient-FFS").count() == 0
    viewer.choose("Model", "nmar")
    run_watching_progress(viewer)
    assert voxels(viewer.shown_label()) == voxels_of(
        download(site, "/petac/result", image=case_id, model="nmar", name="label")
    )

    check_version(viewer)

    dab(viewer, "CircularEraser", IMPLANT_MM, 1)
    painted = paint_the_bead(viewer)
    assert viewer.panel.get_by_text("This result was made with another label").is_visible()
    viewer.press("Run with this label")
    viewer.press("Submit label")
    assert stored_label(site, case_id) == painted

    # The right-hand viewport shows the server's result for that label, on the slice that the left one is on.
    for view, name, scale in [("Mu-map", "mu", 1000), ("Corrected CT", "ct", 1)]:
        viewer.choose("View", view)
        assert viewer.height_mm("result") == viewer.height_mm("source") == BEAD_MM[2]
        result = download(site, "/petac/result", image=case_id, model="nmar", name=name)
        for place in (BEAD_MM, at(18, 20, 3), at(20, 26, 3)):
            assert viewer.shown_value(place, "result") == pytest.approx(scale * value_at(result, place), abs=0.1)
    viewer.drag("WindowLevel", BEAD_MM)
    windows = viewer.evaluate("return ['source', 'result'].map(name => viewport(name).getProperties().voiRange)")
    assert windows[0] == windows[1] != {"lower": -300, "upper": 499}
    assert "NMAR" in read_report(viewer).upper()

    if site.orthanc:
        with site.orthanc.stopped():
            viewer.button("Send to PACS").click()
            assert viewer.error() == "the PACS cannot be reached: check that it is running"
        send_twice(viewer, site, 3)
        assert voxels_of_seg(site.orthanc.ours(PatientID="patient-FFP")["petac label"][0]) == painted

    waiting = {"FFS", "HFP"}
    while waiting:
        viewer.next_case()
        pose = viewer.page.get_by_text("patient-").first.inner_text().removeprefix("patient-")
        waiting.remove(pose)
        assert voxels(viewer.shown_label()) == set()
        painted = paint_the_bead(viewer)
        viewer.press("Submit label")
        assert stored_label(site, site.ids[pose]) == painted

    if site.orthanc:
        with site.orthanc.stopped():
            while requests.get(f"{site.server.url}/dicomweb/studies").ok:  # the server keeps a listing for a moment
                viewer.page.wait_for_timeout(100)
            viewer.page.locator("[data-cy=return-to-work-list]").click()
            expect(viewer.page.get_by_text("Error: the PACS cannot be reached")).to_be_visible()


def test_sinogram(viewer, site):
    viewer.page.get_by_text("Upload", exact=True).click()
    files = viewer.page.get_by_label("Files", exact=True)
    files.set_input_files({"name": "junk.zip", "mimeType": "application/zip", "buffer": b"junk"})
    expect(viewer.page.get_by_role("alert").filter(has_text="junk.zip: ")).to_contain_text("zip")
    files.set_input_files(resource("sample-data") / "head.zip")
    viewer.open_from_list("head")
    viewer.press("Run")

    made = {name: download(site, "/petac/result", image="head", name=name) for name in ("label", "mu", "uncertainty")}
    assert voxels(viewer.shown_label()) == voxels_of(made["label"])
    height_mm = viewer.height_mm("source")
    made["label"] = to_lps(made["label"])
    k = round(made["label"].index_of(np.array([0, 0, height_mm]))[2])
    i, j = np.argwhere(made["label"].values[:, :, k] == 1).mean(axis=0).round() + np.array([9, -5])
    place = made["label"].position_mm(np.array([i, j, k]))

    expect(viewer.page.get_by_text(f"({k + 1}/{made['mu'].values.shape[2]})")).to_have_count(2)
    check_overlay(viewer, made["mu"], 0.18, place)
    viewer.choose("View", "Uncertainty over PET")
    check_overlay(viewer, made["uncertainty"], 0.04, place)

    viewer.press("Bone")
    painted = dab(viewer, "CircularBrush", place, 2)
    viewer.press("Run with this label")
    viewer.choose("View", "Mu-map")
    assert viewer.shown_value(place, "result") > 1000 * value_at(made["mu"], place) + 15
    assert "mu" in read_report(viewer).lower()
    if site.orthanc:
        send_twice(viewer, site, 3)
        assert voxels_of_seg(site.orthanc.ours(PatientName="head")["petac label"][0]) == painted

    # Going back to the list loses no edit.
    viewer.page.locator("[data-cy=return-to-work-list]").click()
    viewer.open_from_list("head")
    assert voxels(viewer.shown_label()) == painted
    viewer.press("Submit label")
    assert stored_label(site, "head") == painted

    viewer.press("Training")
    viewer.choose("Model to train", "sino2mumap")
    viewer.panel.get_by_label("Use every GPU").check()
    viewer.button("Train").click()
    expect(viewer.panel.get_by_role("progressbar")).to_be_visible()
    viewer.button("Stop").dispatch_event("click")  # with so few cases, it may have ended by itself
    expect(viewer.button("Train")).to_be_enabled()
    job = requests.get(f"{site.server.url}/train/").json()
    assert (job["request"]["model"], job["request"]["multi_gpu"]) == ("sino2mumap", True)
    assert job["status"] in ("STOPPED", "DONE")
    expect(viewer.panel.get_by_text(job["details"][-1])).to_be_visible()
