import csv
import json
from functools import partial
from pathlib import Path

import pytest
import typer
from distributed import LocalCluster
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from petac.cli.batch import run_batch
from petac.cli.main import app
from petac.errors import InputError
from petac.imaging.files import read_volume, write_volume
from petac.jobs.summary import Row, write_summary
from tests.ct.patients import limb_scan, volume
from tests.jobs.cohort_job import scale, weigh


@pytest.fixture(scope="module")
def scheduler():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=2, threads_per_worker=1, worker_dashboard_address=None, **options) as cluster:
        yield cluster.scheduler_address


def read(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_cohort_survives_a_killed_worker_and_a_bad_file_and_resumes(scheduler, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    inputs = [Path("in", f"{name}.nii") for name in ("a", "b", "broken", "fatal")]
    for path, text in zip(inputs, ("1", "-2", "bad", "3"), strict=True):
        path.write_text(text)

    def run(out, gain, address):
        with pytest.raises(typer.Exit) as stop:
            run_batch(inputs, Path(out), partial(scale, gain=gain), address)
        assert stop.value.exit_code == 2
        assert "error: in/broken.nii: it is not a number" in capsys.readouterr().err
        reports = {path.parent.name: json.loads(path.read_text()) for path in Path(out).glob("*/report.json")}
        return reports, [len(Path(f"{name}.runs").read_text()) for name in ("a", "b", "fatal")]

    reports, runs = run("out", 2, scheduler)
    assert runs == [1, 1, 2]
    assert sorted(path.name for path in Path("out").iterdir()) == ["a", "b", "fatal", "summary.csv"]
    summary = read(Path("out/summary.csv"))
    assert [(row["case"], row["status"], row["error"], row["warnings"], row["Value"]) for row in summary] == [
        ("a", "done", "", "", "2.0"),
        ("b", "done", "", "it is negative", "-4.0"),
        ("broken", "failed", "it is not a number", "", ""),
        ("fatal", "done", "", "", "6.0"),
    ]
    assert run("out", 2, scheduler) == (reports, [1, 1, 2])
    assert read(Path("out/summary.csv")) == summary
    assert run("serial", 2, None) == (reports, [2, 2, 3])

    inputs[0].write_text("10")
    assert run("out", 2, scheduler)[1] == [3, 2, 3]
    assert run("out", 5, scheduler)[0]["b"]["figures"] == {"Value": -10}

    before = read(Path("out/summary.csv"))
    inputs[2].write_text("4")
    run_batch(inputs[2:3], Path("out"), partial(scale, gain=5), scheduler)
    after = read(Path("out/summary.csv"))
    assert after.pop(2)["Value"] == "20.0"
    assert after == before[:2] + before[3:]


@pytest.mark.parametrize(
    "files",
    [
        {"IM1": ""},
        {"ct.nhdr": "NRRD0004\ndata file: voxels.raw\n", "voxels.raw": ""},
        {
            "all.hs": "Multi :=\ntotal number of data sets := 1\ndata set[1] := f1.hs",
            "f1.hs": "!INTERFILE :=\nname of data file := counts.s",
            "counts.s": "",
        },
    ],
    ids=["no suffix", "detached NRRD", "list of frames"],
)
def test_a_case_is_run_again_when_its_own_data_change_and_only_then(scheduler, tmp_path, files):
    (inbox := tmp_path / "in").mkdir()
    for name, text in files.items():
        (inbox / name).write_text(text)
    source, data = inbox / next(iter(files)), inbox / list(files)[-1]

    def size():
        run_batch([source], tmp_path / "out", partial(weigh), scheduler)
        return float(read(tmp_path / "out/summary.csv")[0]["Bytes"])

    before = size()
    data.write_text("123")
    assert size() == before + 3
    (inbox / f"{source.stem}.2.nii").write_text("another patient")
    assert size() == before + 3


def test_a_real_job_gives_the_same_files_on_a_cluster(scheduler, tmp_path):
    sources = [tmp_path / f"{material}.nii.gz" for material in ("titanium", "cocr")]
    for source in sources:
        write_volume(volume(limb_scan(source.name.split(".")[0]).ct), source)
    for out, options in {"serial": [], "cluster": ["--scheduler", scheduler]}.items():
        result = CliRunner().invoke(app, ["mar", *map(str, sources), "--out", str(tmp_path / out), *options])
        assert result.exit_code == 0, result.output
    assert [row["status"] for row in read(tmp_path / "cluster/summary.csv")] == ["done", "done"]
    for name in ("titanium/mu.nii.gz", "cocr/mu.nii.gz"):
        serial, cluster = (read_volume(tmp_path / out / name).values for out in ("serial", "cluster"))
        assert abs(serial - cluster).max() < 0.01 * serial.max()


def test_an_unexpected_error_ends_one_case_and_not_the_batch(tmp_path, capsys):
    (tmp_path / "in").mkdir()
    inputs = [tmp_path / "in" / name for name in ("a.nii", "b.nii")]
    for path, text in zip(inputs, ("one", "2"), strict=True):
        path.write_text(text)
    with pytest.raises(typer.Exit):
        run_batch(inputs, tmp_path / "out", partial(scale, gain=1))
    assert "a.nii: it failed with ValueError" in capsys.readouterr().err
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["b"]


def summarised(folder, text):
    write_summary(folder / "summary.csv", [Row(Path("in"), Path("out"), error=text)])
    return read(folder / "summary.csv")[0]["error"]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", "007", "1-2", "1e5", "TRUE", "Sep 2"])
def test_what_a_spreadsheet_would_compute_or_convert_is_marked_as_text(tmp_path, text):
    assert summarised(tmp_path, text).replace("'", "") == text
    assert summarised(tmp_path, text).startswith("'")


@given(st.text('aü,"; \n', max_size=8))
def test_other_text_comes_back_unchanged(tmp_path_factory, text):
    assert summarised(tmp_path_factory.mktemp("summary"), f"a{text}") == f"a{text}"


def test_a_formula_after_a_semicolon_is_marked_too(tmp_path):
    assert summarised(tmp_path, "a;=1") == "a;'=1"


def test_a_users_own_summary_is_not_replaced(tmp_path):
    (tmp_path / "summary.csv").write_text("my notes")
    with pytest.raises(InputError, match="would be lost"):
        run_batch([tmp_path / "a.nii"], tmp_path, partial(scale, gain=1), "tcp://127.0.0.1:0")
    assert (tmp_path / "summary.csv").read_text() == "my notes"
