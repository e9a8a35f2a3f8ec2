import gzip
from unittest.mock import Mock

import numpy as np
import pytest

from petac.learning.store import ModelStore
from petac.server.web.pacs import PacsSource
from petac.server.web.studies import study_uid
from tests.server.phantoms import ct, metal_mask, refusal, saved
from tests.server.web.poses import flipped

BYTES = {"content-type": "application/octet-stream"}


@pytest.fixture
def path(service, studies):
    """Of a case that is stored towards the right and front, as most NIfTI files are."""
    saved(flipped(ct(), (0, 1)), studies / "one.nii.gz")
    return f"/viewer/cases/{study_uid(service.datastore.case('one'))}"


def painted(number):
    return {"content": gzip.compress(metal_mask(number).values.T.tobytes()), "headers": BYTES}


def test_a_submitted_label_is_stored_on_the_cases_own_grid_and_comes_back(api, service, path):
    assert api.put(f"{path}/label", **painted(2)).json()["author"] == "local"
    stored = service.datastore.labels.latest(service.datastore.case("one")).read()
    assert np.array_equal(stored.values, metal_mask(2).values[::-1, ::-1])
    assert api.get(f"{path}/label").content == metal_mask(2).values.T.tobytes()


def test_a_run_takes_the_label_in_its_body_and_otherwise_finds_its_own(api, path):
    api.put(f"{path}/label", **painted(2))
    own = api.post(f"{path}/run?model=nmar").json()
    found = np.frombuffer(api.get(f"{path}/label?result_id={own['id']}").content, np.uint8)
    assert found[metal_mask(0).values.T.ravel() == 1].all()
    assert api.get(path).json()["outdated"]

    given = api.post(f"{path}/run?model=nmar", **painted(2)).json()
    assert api.get(f"{path}/label?result_id={given['id']}").content == metal_mask(2).values.T.tobytes()
    assert (api.get(path).json()["result"], api.get(path).json()["outdated"]) == (given, False)
    assert "<html" in api.get(given["report"]).text


def test_a_run_reports_its_progress_under_the_viewers_id(api, service, path, monkeypatch):
    seen, run = [], service.results.run

    def watched(*arguments, progress, **options):
        def note(done, total):
            progress(done, total)
            seen.append(api.get("/petac/progress?id=mine").json())

        return run(*arguments, progress=note, **options)

    monkeypatch.setattr(service.results, "run", watched)
    api.post(f"{path}/run?model=nmar&progress_id=mine")
    assert seen[-1] == {"stage": "running", "done": 2, "total": 2}


def test_a_label_drawn_on_an_image_that_has_since_been_replaced_is_refused(api, service, studies, path):
    api.get(path)
    saved(ct(5), studies / "one.nii.gz")
    status, cause = refusal(api.put(f"{path}/label", **painted(0)))
    assert (status, "replaced" in cause) == (404, True)
    assert service.datastore.labels.latest(service.datastore.case("one")) is None


def test_the_next_case_is_never_the_open_one_or_a_labelled_one(api, service, path):
    one, two = (study_uid(service.datastore.case(name)) for name in ("one", "two"))
    for after, other in [(one, two), (two, one), (two, one)]:
        assert api.post(f"/viewer/next?client=a&after={after}").json() == {"study": other}
    api.put(f"{path}/label", **painted(0))
    assert api.post(f"/viewer/next?client=a&after={two}").json() == {"study": None}


def test_nothing_can_be_sent_without_a_pacs(api, path):
    assert not api.get(path).json()["pacs"]
    assert refusal(api.post(f"{path}/results/0/send")) == (400, "this server has no PACS: its studies are a folder")


def test_a_case_never_opens_with_a_draft_or_a_chosen_material(api, service, path):
    draft = api.post(f"{path}/run?model=nmar", **painted(2)).json()
    service.results.run(service.datastore.case("one"), "nmar", material="titanium")
    assert api.get(path).json()["result"] is None
    own = api.post(f"{path}/run?model=nmar").json()
    api.post(f"{path}/run?model=nmar", **painted(2))
    assert api.get(path).json()["result"] == own
    api.put(f"{path}/label", **painted(2))
    api.post(f"{path}/run?model=nmar")
    assert api.get(path).json()["result"] == draft


def test_a_result_whose_model_no_longer_serves_is_neither_shown_nor_sent(api, service, path, promote):
    store, old = ModelStore(service.site.root), api.post(f"{path}/run?model=nmar").json()
    assert old["weights"] == {"dli_mar": store.card("dli_mar").version}
    assert old["weights"]["dli_mar"] in old["version"]
    version = promote(store)
    assert (api.get(path).json()["result"], api.get("/viewer/serving").json()["dli_mar"]) == (None, version)
    service.source = Mock(PacsSource)
    status, cause = refusal(api.post(f"{path}/results/{old['id']}/send"))
    assert (status, "no longer serves" in cause, service.source.send.called) == (409, True, False)

    assert version in api.post(f"{path}/run?model=nmar").json()["version"]
    store.roll_back("dli_mar")
    assert api.get(path).json()["result"] == old
