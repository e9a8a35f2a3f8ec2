from pathlib import Path

import pytest

from petac.errors import InputError
from petac.jobs.output import result_folder

ORIGIN = ("mar", Path("first/ct.nii"))


def write(target, text, name="ct.txt", origin=ORIGIN):
    with result_folder(target, *origin) as folder:
        (folder / "dicom").mkdir()
        (folder / "dicom" / name).write_text(text)


def fail_half_way(target):
    with result_folder(target, *ORIGIN) as folder:
        (folder / "half").write_text("half")
        raise KeyboardInterrupt


def test_a_failure_leaves_nothing_and_spares_the_earlier_result(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        fail_half_way(tmp_path / "case")
    assert list(tmp_path.iterdir()) == []
    write(tmp_path / "case", "first")
    with pytest.raises(KeyboardInterrupt):
        fail_half_way(tmp_path / "case")
    assert (tmp_path / "case/dicom/ct.txt").read_text() == "first"


def test_a_rerun_replaces_the_whole_result(tmp_path):
    write(tmp_path / "case", "first")
    (tmp_path / "case/.DS_Store").touch()
    write(tmp_path / "case", "second", "other.txt")
    assert [path.name for path in tmp_path.rglob("*.txt")] == ["other.txt"]


@pytest.mark.parametrize("name", ["notes.txt", "dicom/ct.txt"])
def test_a_file_that_the_user_added_or_edited_is_never_lost(tmp_path, name):
    write(tmp_path / "case", "first")
    (tmp_path / "case" / name).write_text("my own work")
    with pytest.raises(InputError, match=f"holds {name}"):
        write(tmp_path / "case", "second")
    assert (tmp_path / "case" / name).read_text() == "my own work"


def test_a_file_saved_while_the_job_runs_is_never_lost(tmp_path):
    (tmp_path / "case").mkdir()
    with pytest.raises(InputError, match="would be lost"), result_folder(tmp_path / "case", *ORIGIN):
        (tmp_path / "case/notes.txt").write_text("mine")
    assert (tmp_path / "case/notes.txt").read_text() == "mine"


def test_a_file_or_link_in_the_results_place_is_left_alone(tmp_path):
    (tmp_path / "file").write_text("mine")
    (tmp_path / "link").symlink_to(tmp_path)
    for name in ("file", "link"):
        with pytest.raises(InputError, match="not a result folder"):
            write(tmp_path / name, "first")
    assert (tmp_path / "link/file").read_text() == "mine"


@pytest.mark.parametrize(
    ("origin", "other"), [(("impact", ORIGIN[1]), "command"), (("mar", Path("second/ct.nii")), "input")]
)
def test_the_result_of_another_command_or_patient_is_never_lost(tmp_path, origin, other):
    write(tmp_path / "case", "first")
    with pytest.raises(InputError, match=f"result of another {other}"):
        write(tmp_path / "case", "second", origin=origin)
    assert (tmp_path / "case/dicom/ct.txt").read_text() == "first"
    write(tmp_path / "case", "the same input, by its whole path", origin=("mar", ORIGIN[1].absolute()))
