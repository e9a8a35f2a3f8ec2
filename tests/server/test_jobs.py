import signal
import subprocess
import sys

import pytest

from petac.learning.progress import Progress, training_folder, training_lock
from petac.server import job
from petac.server.selector import unscored
from tests.server.phantoms import metal_mask


def test_the_trainer_that_runs_is_the_first_that_slicer_reads(api, service):
    root = service.site.root
    Progress("finished", fraction=1.0, reason="Promoted.").write(training_folder(root, "sino2mumap"))
    Progress("training", start_ts=1.0, fraction=0.42).write(training_folder(root, "dlp_mar"))
    with training_lock(root, "dlp_mar"):
        stats = api.get("/info/").json()["train_stats"]
    assert list(stats) == ["dlp_mar", "sino2mumap", "dli_mar"]
    assert (stats["dlp_mar"]["epoch"], stats["dlp_mar"]["total_epochs"]) == (42, 100)
    assert stats["sino2mumap"]["reason"] == "Promoted."
    assert api.get("/info/").json()["train_stats"]["dlp_mar"]["state"] == "stopped"


def test_stop_ends_the_job_that_runs_and_those_that_wait(api):
    started = api.post("/train/", json={"dli_mar": {"minutes": 3}}).json()
    assert {name: entry["result"]["request"]["minutes"] for name, entry in started.items()} == {
        "sino2mumap": 10,
        "dli_mar": 3,
        "dlp_mar": 10,
    }
    assert api.post("/train/dlp_mar").json()["id"] == started["dlp_mar"]["result"]["id"]
    assert api.get("/train/?check_if_running=true").json()["status"] == "RUNNING"
    assert api.get("/info/").json()["train_stats"]["dlp_mar"]["state"] == "waiting"

    assert api.delete("/train/").json()["status"] == "STOPPED"
    assert api.get("/train/?check_if_running=true").status_code == 404
    assert [entry["status"] for entry in api.get("/train/?all=true").json()] == ["STOPPED"] * 3


def test_a_job_that_fails_says_why(api, studies, tmp_path):
    studies.rename(tmp_path / "unmounted")
    ended = api.post("/batch/infer/nmar?run_sync=true").json()
    assert (ended["status"], ended["details"]) == ("ERROR", ["the studies folder cannot be reached"])


def test_a_batch_may_name_thousands_of_cases_and_no_command_line_shows_them(service):
    queue, names = service.queues["batch"], [f"patient-{number:060}" for number in range(3000)]
    ended = queue.submit({"model": "nmar", "images": names}, wait=True)
    assert ended.details == [f"there is no case {names[0]!r}"]
    assert "patient-" not in str(queue._process.args)


@pytest.mark.parametrize(
    ("multi_gpu", "gpus", "device", "processes"),
    [(True, 4, "", 4), (True, 4, "cuda", 4), (False, 4, "", 1), (True, 0, "", 1), (True, 4, "cuda:1", 1)],
)
def test_multi_gpu_trains_in_one_process_for_each_gpu(api, service, monkeypatch, multi_gpu, gpus, device, processes):
    """tests/learning/test_processes.py follows `processes` on to DistributedDataParallel."""
    from petac.jobs import site_training

    monkeypatch.setenv("PETAC_DEVICE", device)
    monkeypatch.setattr("torch.cuda.device_count", lambda: gpus)
    monkeypatch.setattr(site_training, "train_at_site", lambda *_, **given: site_training.Outcome(False, given))
    monkeypatch.setattr(service.queues["train"], "_run", lambda *_: None)
    options = api.get("/info/").json()["trainers"]["dli_mar"]["config"]
    assert options["multi_gpu"] is False  # which Slicer shows as a box to tick
    request = api.post("/train/dli_mar", json=options | {"multi_gpu": multi_gpu}).json()["request"]
    assert job.train(service.datastore, **request)["reason"]["processes"] == processes


def test_unknown_trainers_and_bad_budgets_are_refused(api):
    assert api.post("/train/nmar").status_code == 404
    assert api.post("/train/dli_mar", json={"minutes": -1}).status_code == 422


def test_batch_inference_goes_on_past_a_bad_case(api, service, studies):
    (studies / "broken.nii.gz").write_bytes(b"junk")
    api.submit("two", metal_mask(1))
    outcome = job.infer_all(service.datastore, "nmar", "unlabeled")
    assert (outcome["done"], list(outcome["refused"])) == (1, ["broken"])
    assert [len(service.results.all(service.datastore.case(name))) for name in ("one", "two")] == [1, 0]


def test_next_sample_has_cases_scored_in_the_background(api, service):
    service.settings.score_ahead = 1
    api.post("/activelearning/random")
    assert api.get("/scoring/?check_if_running=true").json()["request"] == {"most": 1}
    assert service.queues["scoring"].submit({"most": 1}, wait=True).details == ["Cases scored: 1."]
    assert len(unscored(service.datastore)) == 1


def test_a_job_ends_with_the_server(service):
    command = [sys.executable, "-m", "petac.server.job", "scoring", service.site.root]
    assert subprocess.run(command, input=b'{"most": null}\n', start_new_session=True).returncode == -signal.SIGKILL
    assert len(unscored(service.datastore)) == 2


def test_a_case_that_fails_unexpectedly_does_not_stop_scoring_or_a_batch(service, monkeypatch):
    def fetch(case, whole=service.source.fetch):
        if case.id == "one":
            raise MemoryError
        return whole(case)

    monkeypatch.setattr(service.source, "fetch", fetch)
    assert job.score(service.datastore, None)["done"] == 2
    outcome = job.infer_all(service.datastore, "nmar", "all")
    assert outcome["done"] == 1
    assert "MemoryError" in outcome["refused"]["one"]
