import shutil
import tempfile
import time
from types import SimpleNamespace

import numpy as np
import pytest

from petac.server import cache, job
from petac.server.datastore import open_datastore
from petac.server.selector import unscored
from tests.server.phantoms import ct, metal_mask, write_dicom

HOUR_S = 3600


@pytest.fixture
def wait(monkeypatch):
    """Lets that many seconds pass for the cache."""
    waits = []
    monkeypatch.setattr(cache, "time", SimpleNamespace(time=lambda: time.time() + sum(waits)))
    return waits.append


def cached(service):
    """The cases that have an image or a result in the cache."""
    return sorted(case.id for case in service.datastore.cases() if any(service.site.cache(case).rglob("*.nrrd")))


def tidy(service, cache_gb=1e-9):
    service.settings.cache_gb = cache_gb
    service.tidy()
    return cached(service)


def test_the_cases_used_longest_ago_go_first_and_no_more_than_must(api, service, wait):
    api.upload("three", ct(2))
    for name in ("one", "two", "three", "one"):
        api.get("/datastore/image", params={"image": name})
        wait(60)
        (service.site.cache(service.datastore.case(name)) / "download").write_bytes(bytes(10**6))
    wait(HOUR_S)
    assert tidy(service, 0.0031) == ["one", "three", "two"]
    assert tidy(service, 0.0029) == ["one", "three"]
    assert tidy(service, 0.0019) == ["one"]


def test_the_cache_gives_way_when_the_disk_fills(api, service, wait, monkeypatch):
    api.get("/datastore/image?image=one")
    wait(2 * HOUR_S)
    assert tidy(service, 50) == ["one"]
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10))
    monkeypatch.setattr(tempfile, "mkdtemp", None)  # a full disk has no room for a folder
    assert tidy(service, 50) == []


def test_only_what_can_be_made_again_goes(api, service, studies, wait):
    write_dicom(ct(3), studies / "smith")
    api.upload("three", ct(2))
    api.submit("smith", metal_mask(3))
    job.score(service.datastore, None)
    before = api.volume(api.infer("nmar", "smith", result="ct"))

    def others():
        files = (path for path in studies.parent.rglob("*") if path.is_file() and "cache" not in path.parts)
        return {path: path.read_bytes() for path in files}

    kept = others()
    wait(2 * HOUR_S)
    assert (tidy(service), others(), unscored(service.datastore)) == ([], kept, [])
    assert np.array_equal(api.volume(api.infer("nmar", "smith", result="ct")).values, before.values)
    assert np.array_equal(api.volume(api.get("/datastore/image?image=three")).values, ct(2).values)


def test_a_result_stays_for_an_hour_after_it_was_last_looked_at(api, service, wait):
    report = api.infer("nmar", "one", output="json").json()["report"]
    for _ in range(2):
        wait(0.9 * HOUR_S)
        assert (tidy(service), api.get(report).status_code) == (["one"], 200)
    wait(1.1 * HOUR_S)
    assert (tidy(service), api.get(report).status_code) == ([], 404)


def test_a_batch_holds_its_cases_briefly_and_does_not_shorten_a_viewers_hold(api, service, wait):
    api.get("/datastore/image?image=one")
    job.infer_all(open_datastore(service.site.root), "nmar", "all")
    assert tidy(service) == ["one", "two"]
    wait(600)
    assert tidy(service) == ["one"]


def test_what_a_training_was_given_stays_for_a_day(service, studies, wait):
    write_dicom(ct(3), studies / "smith")
    [folder] = [case.source for case in open_datastore(service.site.root).site_cases("ct") if case.source.is_dir()]
    wait(23 * HOUR_S)
    tidy(service)
    assert len(list(folder.iterdir())) == 5
    wait(2 * HOUR_S)
    tidy(service)
    assert not folder.exists()
