import errno
import os
import stat

import pytest

from howfar.render.output import validate_output_path, write_file_atomically


@pytest.fixture
def existing_path(tmp_path):
    path = tmp_path / "report.json"
    path.write_text("old")
    return path


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_interrupted_write_preserves_existing_file(existing_path, monkeypatch, error):
    def raise_error(descriptor):
        raise error

    monkeypatch.setattr(os, "fsync", raise_error)
    with pytest.raises(type(error), match=r"report\.json: No space|^$"):
        write_file_atomically(existing_path, "new")
    assert [path.read_text() for path in existing_path.parent.iterdir()] == ["old"]


def test_write_preserves_permissions_and_symlink(existing_path):
    existing_path.chmod(0o600)
    link = existing_path.with_name("latest.json")
    link.symlink_to(existing_path)
    write_file_atomically(link, "né")
    assert link.is_symlink()
    assert existing_path.read_bytes() == "né".encode()
    assert stat.S_IMODE(existing_path.stat().st_mode) == 0o600


@pytest.mark.parametrize("make_link", [os.link, os.symlink])
def test_validate_output_path_rejects_link_to_input(existing_path, make_link):
    make_link(existing_path, existing_path.with_name("other"))
    with pytest.raises(ValueError, match="other is an input"):
        validate_output_path(existing_path.with_name("other"), [existing_path])


@pytest.mark.parametrize(("name", "cause"), [("", "it is a directory"), ("absent/x.html", "no directory")])
def test_validate_output_path_names_cause_of_unwritable_path(tmp_path, name, cause):
    with pytest.raises(OSError, match=cause):
        validate_output_path(tmp_path / name)


def test_write_does_not_replace_named_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write_file_atomically(pipe, "through")
    assert os.read(reader, 100) == b"through"
    os.close(reader)
