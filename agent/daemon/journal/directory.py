"""The state directory: private, and locked by one process at a time."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rules.errors import UserError


@contextmanager
def lock_directory(directory: Path) -> Iterator[Path]:
    """The lock is released when the process exits, however it does."""
    try:
        directory.mkdir(0o700, parents=True, exist_ok=True)
        lock = os.open(directory / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise UserError(f"{directory}: {error.strerror}; give --state-dir a writable directory") from None
    try:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            raise UserError(
                f"{directory}: another intentd is using it; give each its own --state-dir"
            ) from None
        yield directory
    finally:
        os.close(lock)


def sync_file(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
