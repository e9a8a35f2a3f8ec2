import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from petac.learning.selection import Score, read_score, write_score
from petac.learning.store import ModelStore
from petac.resources import resource
from petac.server import job
from petac.server.selector import unscored
from tests.server.phantoms import ct, metal_mask, saved


def next_id(api, strategy="random", client="kim", **options):
    return api.post(f"/activelearning/{strategy}", json={"client_id": client, **options}).json().get("id")


@pytest.fixture
def scored(service, studies):
    """Cases by falling uncertainty: three, one, two, then `new` with no score, and `clean` with nothing to teach."""
    for number, name in enumerate(("three", "new", "clean"), 2):
        saved(ct(number), studies / f"{name}.nii.gz")
    for axis, (name, uncertainty) in enumerate({"one": 2.0, "two": 1.0, "three": 3.0, "clean": 0.0}.items()):
        score = Score("dli_mar", "earlier", uncertainty, np.eye(4)[axis].tolist())
        write_score(service.site.cache(service.datastore.case(name)), score)


@pytest.mark.parametrize("strategy", ["uncertainty", "random"])
def test_the_least_sure_case_comes_first_and_a_skipped_one_last(api, scored, strategy):
    assert [next_id(api, strategy) for _ in range(6)] == ["three", "one", "two", "new", "clean", "three"]


def test_labelled_cases_are_offered_only_for_review(api):
    assert next_id(api, "review") is None
    api.submit("one", metal_mask())
    assert [next_id(api, strategy) for strategy in ("random", "shuffle", "review")] == ["two", "two", "one"]
    api.submit("two", metal_mask())
    assert api.post("/activelearning/random", json={}).json() == {}


def test_clinicians_at_once_get_different_cases(api, scored):
    with ThreadPoolExecutor(6) as pool:
        given = list(pool.map(lambda client: next_id(api, client=client), "abcdef"))
    assert sorted(given, key=str) == [None, "clean", "new", "one", "three", "two"]


def test_two_slicers_with_the_default_name_get_different_cases_too(api):
    assert {next_id(api, client="user-xyz"), next_id(api, client="user-xyz")} == {"one", "two"}


def test_a_case_that_cannot_be_opened_is_passed_over(api, studies):
    (studies / "one.nii.gz").write_bytes(b"junk")
    assert [next_id(api), next_id(api)] == ["two", "two"]


def test_the_kind_can_be_chosen(api, studies):
    assert next_id(api, kind="sinogram") is None
    shutil.copyfile(resource("sample-data") / "head.zip", studies / "head.zip")
    assert next_id(api, kind="sinogram") == "head"


def test_no_two_images_share_a_download_name(api):
    first, second = (api.post("/activelearning/random").json() for _ in range(2))
    assert first["name"] != second["name"]
    assert "path" not in first


def test_scores_are_kept_until_the_model_changes(api, service, studies, promote):
    (studies / "broken.nii.gz").write_bytes(b"junk")
    api.submit("two", metal_mask(1))
    datastore, store = service.datastore, ModelStore(service.site.root)
    assert job.score(datastore, None)["done"] == 2
    assert unscored(datastore) == []
    one, broken = (read_score(service.site.cache(datastore.case(name))) for name in ("one", "broken"))
    assert one.uncertainty > broken.uncertainty == 0

    version = promote(store)
    assert [case.id for case in unscored(datastore)] == ["one", "broken"]
    assert job.score(datastore, 1)["done"] == 1
    assert read_score(service.site.cache(datastore.case("one"))).version == version


def test_a_case_whose_file_was_being_touched_is_offered_later(api, service, studies, monkeypatch):
    listed = service.datastore.cases()
    (studies / "one.nii.gz").touch()
    with monkeypatch.context() as patched:
        patched.setattr(service.datastore, "cases", lambda: listed)
        assert [service.selector.next("random", "kim").id for _ in range(2)] == ["two", "two"]
    assert next_id(api) == "one"


def test_the_serving_models_scores_come_before_an_earlier_ones(api, service, scored):
    version = ModelStore(service.site.root).card("dli_mar").version
    for name, uncertainty in {"three": 0.1, "two": 0.2}.items():
        score = Score("dli_mar", version, uncertainty, [1.0, 0, 0, 0])
        write_score(service.site.cache(service.datastore.case(name)), score)
    assert [next_id(api) for _ in range(5)] == ["two", "three", "one", "new", "clean"]
