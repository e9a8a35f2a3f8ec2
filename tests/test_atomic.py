import os

from petac.atomic import write_json


def test_the_content_is_flushed_before_it_gets_its_name_and_each_changed_folder_after(tmp_path, monkeypatch):
    path, flushed = tmp_path / "new" / "a.json", []
    monkeypatch.setattr(os, "fsync", lambda descriptor: flushed.append((os.fstat(descriptor).st_ino, path.exists())))
    write_json(path, 1)
    assert flushed == [(path.stat().st_ino, False), (path.parent.stat().st_ino, True), (tmp_path.stat().st_ino, True)]
