"""The atomic writer, on real files."""

import errno
import gzip
import os
import resource
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from agent.output_files import check_outputs, write_outputs
from rules.errors import UserError

EVENT = b'{"t": 0, "action": "wave"}\n'


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize(("umask", "expected_mode"), [(0o077, 0o600), (0o002, 0o664)])
def test_a_new_file_honours_the_umask(tmp_path, umask, expected_mode):
    previous_umask = os.umask(umask)
    try:
        write_outputs({tmp_path / "m.rules": b"new"})
    finally:
        os.umask(previous_umask)
    assert stat.S_IMODE((tmp_path / "m.rules").stat().st_mode) == expected_mode


def test_an_existing_file_keeps_its_owner_group_and_mode_and_gets_a_new_time(tmp_path):
    (path := tmp_path / "m.rules").write_text("old")
    owner = (1, 2) if os.geteuid() == 0 else (os.geteuid(), max(os.getgroups(), default=os.getegid()))
    os.chown(path, *owner)
    path.chmod(0o640)
    os.utime(path, (0, 0))
    write_outputs({path: b"new"})
    status = path.stat()
    assert (status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)) == (*owner, 0o640)
    assert status.st_mtime > 0
    assert read_files(tmp_path) == {"m.rules": b"new"}


def test_a_symbolic_link_is_followed_whether_or_not_its_target_exists(tmp_path):
    (link := tmp_path / "current.rules").symlink_to("v1.rules")
    for data in b"first", b"second":
        write_outputs({link: data})
        assert (link.is_symlink(), (tmp_path / "v1.rules").read_bytes()) == (True, data)


def test_a_pipe_is_written_in_place(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_outputs({path: b"new"})
        assert reader.read() == b"new"


@pytest.mark.parametrize(
    ("name", "data", "mode", "reason"),
    [
        ("day.jsonl", b"a damaged first line\n" + EVENT, 0o644, "is a recording"),
        ("day.CSV", b"When;What\n1;wave\n", 0o644, "is a recording"),
        ("journal.db", b"SQLite format 3\0", 0o644, "is a recording"),
        ("events.rules", EVENT, 0o644, "is a recording"),
        ("table", b"t,action\n1,wave\n", 0o644, "is a recording"),
        ("compressed", gzip.compress(EVENT, mtime=0), 0o644, "is a recording"),
        ("capture", b"intentd/events/a " + EVENT, 0o644, "is a recording"),
        ("m.rules", b"action wave.", 0o444, "is read-only"),
    ],
)
def test_a_recording_or_read_only_file_is_never_replaced(tmp_path, name, data, mode, reason):
    (path := tmp_path / name).write_bytes(data)
    path.chmod(mode)
    (link := tmp_path / "link").symlink_to(path)
    for output in path, link:
        with pytest.raises(UserError, match=f"{output}: it {reason}"):
            write_outputs({tmp_path / "weights": b"new", output: b"new"})
    assert read_files(tmp_path) == {name: data, "link": data}


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("model.txt", b"action wave.\n"),
        ("m.rules", b"action t, action.\nan unfinished edit\n"),
        ("report.html", b"<!doctype html>\n<title>t, action</title>\n"),
        ("m.safetensors", b"\x90\0\0\0\0\0\0\0{}"),
        ("empty.jsonl", b""),
    ],
)
def test_an_earlier_output_is_replaced(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    write_outputs({tmp_path / name: b"new"})
    assert read_files(tmp_path) == {name: b"new"}


def test_an_input_a_directory_and_a_missing_directory_are_refused_in_advance(tmp_path):
    (model := tmp_path / "m.rules").write_text("action wave.")
    for output, reason in (model, "inputs"), (tmp_path, "a directory"), (tmp_path / "a/b", "No such file"):
        with pytest.raises(UserError, match=f"{output}: .*{reason}"):
            check_outputs([output], [str(model)])


def test_a_failed_write_of_the_last_file_leaves_no_file_or_directory(tmp_path):
    contents = {tmp_path / "site/model.rules": b"1", tmp_path / "site/intentd.toml": b"12"}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1, limits[1]))
    try:
        with pytest.raises(OSError, match=r"too large.*intentd\.toml"):
            write_outputs(contents, make_parents=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert read_files(tmp_path) == {}


def test_a_failed_rename_restores_the_files_that_were_already_replaced(tmp_path, monkeypatch):
    before = {"m.safetensors": b"old weights", "m.rules": b"old rules"}
    write_outputs({tmp_path / name: data for name, data in before.items()})

    def replace_unless_model(source, target):
        if target.name == "m.rules":  # as for a file that is mounted into a container
            raise OSError(errno.EBUSY, "busy")
        os.replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_unless_model)
    with pytest.raises(OSError, match=r"busy.*m\.rules"):
        write_outputs({tmp_path / name: b"new" for name in ("m.paths.safetensors", *before)})
    assert read_files(tmp_path) == before


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
@pytest.mark.parametrize(("function", "expected"), [("fsync", {}), ("replace", {"a": b"1", "b": b"2"})])
def test_a_signal_leaves_all_files_or_none(tmp_path, signal_number, function, expected):
    script = f"""
import os, pathlib, signal, sys
from agent.output_files import write_outputs
signal.signal({signal_number}, signal.default_int_handler if {signal_number} == signal.SIGINT else signal.SIG_DFL)
original = os.{function}
os.{function} = lambda *args: (original(*args), os.kill(os.getpid(), {signal_number}))
write_outputs({{pathlib.Path(sys.argv[1], "a"): b"1", pathlib.Path(sys.argv[1], "b"): b"2"}})
"""
    result = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True)
    assert (result.returncode, read_files(tmp_path)) == (-signal_number, expected)
