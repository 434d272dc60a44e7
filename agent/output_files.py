"""The atomic writer of every output file: models, weights, reports and configurations."""

import os
import shutil
import signal
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rules import limits
from rules.errors import UserError
lazy from adapters.recordings import ReadOptions, read_events
lazy from rules.syntax.parser import parse_statements
lazy from rules.syntax.source import Source

# A file with one of these suffixes is protected even if it is damaged, or readable only with --column.
_RECORDING_SUFFIXES = {".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".txt", ".log", ".mcap", ".gz", ".db"}


def check_outputs(paths: Iterable[Path], inputs: Iterable[str] = (), make_parents: bool = False) -> None:
    """Raise UserError unless `write_outputs` can write each of `paths`. Call it before a long computation."""
    existing_inputs = [name for name in inputs if os.path.exists(name)]
    for path in paths:
        try:
            if path.is_dir():
                raise UserError(f"{path}: cannot be written: it is a directory; give a file name")
            if _is_special_file(path):
                continue
            if path.exists():
                _check_replaceable_path(path, existing_inputs)
            with _defer_signals(), ExitStack() as cleanup:
                _write_temporary_file(path, b"", make_parents, cleanup)
        except OSError as error:
            raise UserError(f"{path}: cannot be written: {error.strerror}") from None


def write_outputs(
    contents: Mapping[Path, bytes], make_parents: bool = False, templates: Mapping[Path, Path] = frozendict()
) -> None:
    """Write all of the files or none, replacing them in the order given. List a model after its weights.

    An existing file keeps its owner and mode, and a symbolic link keeps pointing to it. A new file takes them
    from its entry in `templates`, if any. Raises UserError as `check_outputs` does, and OSError if a write fails.
    """
    check_outputs(contents, make_parents=make_parents)
    for path in filter(_is_special_file, contents):
        with _name_in_errors(path):
            path.write_bytes(contents[path])
    with _defer_signals(), ExitStack() as cleanup, ExitStack() as rollback:
        temporary_files = {}
        for path, data in contents.items():
            if not _is_special_file(path):
                with _name_in_errors(path):
                    temporary_files[path] = _write_temporary_file(
                        path, data, make_parents, cleanup, templates.get(path)
                    )
        for path, temporary_file in temporary_files.items():
            with _name_in_errors(path):
                target = path.resolve()
                previous_data = target.read_bytes() if target.exists() else None
                temporary_file.replace(target)
                rollback.callback(_restore_file, target, previous_data, cleanup)
                _sync_directory(target.parent)
        rollback.pop_all()


def _is_special_file(path: Path) -> bool:
    """Return whether `path` is a pipe or a device, such as /dev/stdout, which is written in place."""
    return path.exists() and not path.is_file()


def _check_replaceable_path(path: Path, inputs: list[str]) -> None:
    if any(map(path.samefile, inputs)):
        raise UserError(f"{path}: it is one of the recordings or other inputs; give another output name")
    if _is_recording(path):
        raise UserError(f"{path}: it is a recording, which is never overwritten; give another output name")
    # os.access is always true for root.
    if not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
        raise UserError(f"{path}: it is read-only; make it writable or give another output name")


def _is_recording(path: Path) -> bool:
    if not {path.suffix.lower(), path.resolve().suffix.lower()} & _RECORDING_SUFFIXES:
        try:
            next(read_events(str(path), options=ReadOptions(route=lambda *_: iter(()))), None)
        except UserError:
            return False
    try:
        # A rule file may have any name, and its first line may resemble a table's header.
        with path.open(encoding="utf-8-sig") as file:
            parse_statements(Source(text=file.read(limits.FILE_BYTES)))
    except UserError, UnicodeDecodeError:
        return True
    return False


def _write_temporary_file(
    path: Path, data: bytes, make_parents: bool, cleanup: ExitStack, template: Path | None = None
) -> Path:
    """Write `data` to a hidden file beside `path`'s target, with its owner and mode. `cleanup` removes it."""
    target = path.resolve()
    for directory in reversed(target.parents):
        if make_parents and not directory.exists():
            directory.mkdir()
            cleanup.callback(_remove_empty_directory, directory)
    temporary_file = target.with_name(f".intentd-{os.urandom(8).hex()}.tmp")
    cleanup.callback(temporary_file.unlink, missing_ok=True)
    template = template if template and template.exists() and not target.exists() else target
    mode = 0o600 if template.exists() else 0o666
    with open(temporary_file, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        if template.exists():
            try:
                os.fchown(file.fileno(), template.stat().st_uid, template.stat().st_gid)
            except PermissionError:
                raise UserError(
                    f"{path}: cannot keep its owner and group; run as its owner or remove it"
                ) from None
            shutil.copystat(template, temporary_file)  # the mode, access control lists and security labels
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    return temporary_file


def _restore_file(target: Path, previous_data: bytes | None, cleanup: ExitStack) -> None:
    if previous_data is None:
        target.unlink()
    else:
        _write_temporary_file(target, previous_data, False, cleanup).replace(target)


def _remove_empty_directory(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()


def _sync_directory(directory: Path) -> None:
    # The directory may be write-only, or on a file system that cannot sync directories.
    with suppress(OSError), ExitStack() as stack:
        stack.callback(os.close, descriptor := os.open(directory, os.O_RDONLY))
        os.fsync(descriptor)


@contextmanager
def _name_in_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


@contextmanager
def _defer_signals() -> Iterator[None]:
    """Deliver termination signals after the block. A signal mask would not cover the libraries' threads."""
    with ExitStack() as delivery, ExitStack() as handlers:
        if threading.current_thread() is threading.main_thread():
            for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
                previous = signal.signal(
                    number, lambda received, _: delivery.callback(signal.raise_signal, received)
                )
                handlers.callback(signal.signal, number, previous)
        yield
