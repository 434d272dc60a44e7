"""The snapshot file: the processor's state after one journal entry, as MessagePack with a checksum."""

import asyncio
import gc
import os
import signal
import traceback
import warnings
import zlib
from collections.abc import Callable
from pathlib import Path
from uuid import uuid4

import structlog
from msgspec import Struct, convert, msgpack

from agent.daemon.core.clocks import Instant
from agent.daemon.core.processor import ProcessorState
from agent.daemon.journal.directory import sync_file
lazy from agent.daemon.journal.legacy.snapshots import convert_snapshot

# Adding a field with a default to a stored record needs no new format. See docs/concepts/durability.md.
FORMAT = 3
SNAPSHOT = "snapshot"
_CHUNK_BYTES = 1 << 20

log = structlog.get_logger()


class Snapshot(Struct):
    """The state after the journal's entry `seq`."""

    seq: int
    state: ProcessorState
    time: Instant | None = None  # when it was taken
    format: int = FORMAT


class _Header(Struct):
    """The fields that every format has."""

    seq: int
    format: int


class SnapshotFile:
    def __init__(self, directory: Path) -> None:
        """The caller has locked `directory`. Temporary files that a killed daemon left are deleted."""
        self._directory = directory
        self.path = directory / SNAPSHOT
        self._final_marker = directory / f"{SNAPSHOT}.final"
        for temporary_path in directory.glob(f"{SNAPSHOT}.*.draft"):
            temporary_path.unlink()

    def read_snapshot(self) -> Snapshot | None:
        """Return None if the file is missing, corrupt or of a later format. An earlier format is converted."""
        try:
            data = zlib.decompress(self.path.read_bytes())
            header = msgpack.decode(data, type=_Header)
            if header.format > FORMAT:
                raise ValueError(f"its format is {header.format}, and this release reads up to {FORMAT}")
            if header.format < FORMAT:
                return Snapshot(
                    header.seq, convert(convert_snapshot(data), ProcessorState), format=header.format
                )
            return msgpack.decode(data, type=Snapshot)
        except FileNotFoundError:
            return None
        except OSError:
            raise  # the state may be intact, so it must not be replaced
        except Exception as error:
            log.warning("the snapshot cannot be read", reason=repr(error))
            return None

    def read_seq(self) -> int:
        """Return the last entry that the snapshot covers, or 0."""
        snapshot = self.read_snapshot()
        return snapshot.seq if snapshot else 0

    def is_final(self, seq: int) -> bool:
        """Whether the daemon stopped after a snapshot at `seq`, so that the journal has no later entry."""
        return self._final_marker.exists() and self._final_marker.read_text() == str(seq)

    def mark_final(self, seq: int) -> None:
        self._final_marker.touch(0o600)
        self._final_marker.write_text(str(seq))

    def unmark_final(self) -> None:
        if self._final_marker.exists():
            self._final_marker.unlink()
            sync_file(self._directory)

    def write_snapshot(self, snapshot: Snapshot) -> None:
        temporary_path, descriptor = self._create_temporary_file()
        try:
            _write_file(descriptor, snapshot)
            self._replace_with(temporary_path)
        finally:
            temporary_path.unlink(missing_ok=True)

    async def write_in_child(self, take_snapshot: Callable[[], Snapshot]) -> None:
        """Write from a forked process, so that the event loop continues."""
        temporary_path, descriptor = self._create_temporary_file()
        try:
            try:
                with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                    child = os.fork()  # the child takes no lock that another thread could hold
                if child == 0:
                    _write_and_exit(descriptor, take_snapshot)
            finally:
                os.close(descriptor)
            if status := await _wait_for_exit(child):
                raise OSError(os.strerror(status) if status > 0 else signal.strsignal(-status))
            await asyncio.to_thread(self._replace_with, temporary_path)
        finally:
            temporary_path.unlink(missing_ok=True)

    def _create_temporary_file(self) -> tuple[Path, int]:
        path = self._directory / f"{SNAPSHOT}.{uuid4().hex}.draft"
        return path, os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)

    def _replace_with(self, temporary_path: Path) -> None:
        temporary_path.replace(self.path)
        sync_file(self._directory)


def _write_file(descriptor: int, snapshot: Snapshot) -> None:
    with open(descriptor, "wb") as file:
        data = memoryview(msgpack.encode(snapshot))
        compressor = zlib.compressobj(0)  # only for its checksum; the streams are compressed already
        for offset in range(0, len(data), _CHUNK_BYTES):
            file.write(compressor.compress(data[offset : offset + _CHUNK_BYTES]))
        file.write(compressor.flush())
        file.flush()
        os.fsync(descriptor)


def _write_and_exit(descriptor: int, take_snapshot: Callable[[], Snapshot]) -> None:
    status = 0
    try:
        gc.disable()
        signal.set_wakeup_fd(-1)
        # A copy of the connection would keep the broker from noticing that the daemon has died.
        os.closerange(3, descriptor)
        os.closerange(descriptor + 1, min(os.sysconf("SC_OPEN_MAX"), 1 << 16))
        _write_file(descriptor, take_snapshot())
    except BaseException as error:
        status = getattr(error, "errno", None) or 1
        if not isinstance(error, OSError):
            os.write(2, traceback.format_exc().encode())
    finally:
        os._exit(status)


async def _wait_for_exit(child: int) -> int:
    try:
        while not (result := os.waitpid(child, os.WNOHANG))[0]:
            await asyncio.sleep(0.02)
    except asyncio.CancelledError:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        raise
    return os.waitstatus_to_exitcode(result[1])
