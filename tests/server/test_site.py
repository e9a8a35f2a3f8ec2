import json
import os

import pytest

from petac.errors import InputError
from petac.server.site import Site, open_site, publish


def test_the_site_lies_in_the_studies_folder_and_carries_its_format(studies):
    site = open_site(str(studies))
    assert site.root == studies / "petac-site"
    assert json.loads((site.root / "site.json").read_text()) == {"format": 1, "studies": str(studies)}
    assert site.root.stat().st_mode & 0o077 == 0


def test_each_pacs_has_its_own_site_in_the_users_data_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    first, same, other = (open_site(f"http://127.0.0.1/{path}").root for path in ("a", "a/", "b"))
    assert first == same != other
    assert first.is_relative_to(tmp_path)


@pytest.mark.parametrize(
    ("content", "cause"), [('{"format": 2}', "format 2"), ('{"form', "damaged"), ("[]", "damaged")]
)
def test_a_newer_or_damaged_site_is_refused_and_left_alone(tmp_path, content, cause):
    (tmp_path / "site.json").write_text(content)
    with pytest.raises(InputError, match=cause):
        Site(tmp_path, "studies")
    assert (tmp_path / "site.json").read_text() == content


def test_the_studies_folder_cannot_be_the_site(studies):
    with pytest.raises(InputError, match="itself"):
        open_site(str(studies), studies)


def test_a_published_folder_is_never_replaced(tmp_path):
    site = Site(tmp_path, "studies")

    def write(text):
        with site.staging() as staged:
            (staged / "file").write_text(text)
            publish(staged, tmp_path / "a" / "b")

    write("first")
    with pytest.raises(FileExistsError):
        write("second")
    assert (tmp_path / "a" / "b" / "file").read_text() == "first"
    assert list((tmp_path / "tmp").iterdir()) == []


def test_only_old_leftovers_are_swept(tmp_path):
    site = Site(tmp_path, "studies")
    with site.staging() as old, site.staging() as in_use:
        os.utime(old, (0, 0))
        site.sweep()
        assert (old.exists(), in_use.exists()) == (False, True)


def test_a_folder_with_other_files_does_not_become_a_site_that_sweeps_them(tmp_path):
    (tmp_path / "tmp" / "thesis").mkdir(parents=True)
    with pytest.raises(InputError, match="new or empty"):
        Site(tmp_path, "studies")
    assert [path.name for path in tmp_path.iterdir()] == ["tmp"]


def test_an_empty_folder_is_closed_to_others_as_it_becomes_a_site(tmp_path):
    (tmp_path / "lost+found").mkdir()
    tmp_path.chmod(0o755)
    assert Site(tmp_path, "studies").root.stat().st_mode & 0o077 == 0
