"""Files on a disk."""

import os
import stat

import pytest

from mtmodel.common.storage import Location


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o400])
def test_a_replaced_file_keeps_its_mode_and_is_never_more_open(tmp_path, mode):
    file = tmp_path / "file"
    file.write_text("old")
    file.chmod(mode)
    with Location.of(file).writing() as path:
        assert mode_of(path) == mode | 0o600
        path.unlink()  # as safetensors does
        path.write_text("new")
    assert (file.read_text(), mode_of(file)) == ("new", mode)


def test_a_new_file_has_the_umasks_mode(tmp_path):
    (tmp_path / "plain").touch()
    with Location.of(tmp_path / "file").writing() as path:
        path.chmod(0o600)
    assert mode_of(tmp_path / "file") == mode_of(tmp_path / "plain")


def test_the_content_is_synced_before_the_rename_and_the_folders_after_it(tmp_path, monkeypatch):
    file, synced = tmp_path / "new/file", []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, file.exists())))
    Location.of(file).write_bytes(b"content")
    expected = [(file, False), (file.parent, True), (tmp_path, True)]
    assert synced == [(path.stat().st_ino, is_renamed) for path, is_renamed in expected]


def test_a_failure_halfway_leaves_the_old_file_alone(tmp_path):
    file = Location.of(tmp_path / "file")
    file.write_bytes(b"old")
    with pytest.raises(KeyError), file.writing() as path:
        path.write_bytes(b"half")
        raise KeyError
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]
