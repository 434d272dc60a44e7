"""Duplicate detection by event id. An id that comes back with other content or another time is a new event.

An entry is 20 bytes: a digest of the id, a checksum of the content, and the time. It holds no text.
"""

import struct
from hashlib import blake2b
from zlib import crc32

from msgspec.structs import astuple

from agent.mind.state.packing import encode
from agent.mind.state.records import IdHistory
from rules.clock import MIN_UNIX_TIME
from rules.events import Action, End, Fact

MIN_REMEMBERED_IDS = 2048  # for each stream
# Without a timestamp, a retransmission differs from a restarted counter only by how soon it arrives.
RETRANSMISSION_WINDOW = 600.0
_MIN_UNIQUE_ID_LENGTH = 20  # an id this long, such as a UUID, is no counter

_ENTRY = struct.Struct("<8sId")
_ANY_CONTENT = 0  # in entries migrated from snapshot formats 1 and 2, whose time is an upper bound

type IdentifiedEvent = Action | Fact | End


def build_id_entry(event: IdentifiedEvent) -> bytes:
    digest = blake2b(str(event.id).encode(errors="surrogatepass"), digest_size=8).digest()
    fields = astuple(event)[2:]
    # `p=1` and `p=1.0` are the same content, and `until` is a time.
    content = (event.action, event.args, event.by) if isinstance(event, Action) else fields[:3]
    return _ENTRY.pack(digest, crc32(encode(content)) or 1, event.t)


def is_duplicate(history: IdHistory, entry: bytes, event_id: str, has_timestamp: bool) -> bool:
    digest, checksum, t = _ENTRY.unpack(entry)
    if _is_episode_restart(history, entry, has_timestamp):
        return False
    offset = len(history.entries)
    while (offset := history.entries.rfind(digest, 0, offset)) >= 0:
        if offset % _ENTRY.size:
            continue
        _, stored_checksum, stored_t = _ENTRY.unpack_from(history.entries, offset)
        if stored_checksum not in (checksum, _ANY_CONTENT):
            continue
        if has_timestamp:
            is_same_time = t == stored_t or (stored_checksum == _ANY_CONTENT and t < stored_t)
        else:
            is_same_time = offset >= history.restart_offset and abs(t - stored_t) <= RETRANSMISSION_WINDOW
            is_same_time |= len(str(event_id)) >= _MIN_UNIQUE_ID_LENGTH
        if is_same_time:
            return True
    return False


def record_id(history: IdHistory, entry: bytes, has_timestamp: bool) -> None:
    """Record an event that is not a duplicate."""
    if _is_episode_restart(history, entry, has_timestamp):
        history.entries.clear()
        history.restart_offset = 0
    elif history.entries.find(entry[:8], history.restart_offset) >= 0:
        history.restart_offset = len(history.entries)
    if history.has_ended or not history.first_entry:
        history.first_entry = entry
        history.has_ended = history.may_restart = False
    history.entries += entry
    excess = len(history.entries) - _ENTRY.size * MIN_REMEMBERED_IDS
    if excess >= _ENTRY.size * MIN_REMEMBERED_IDS // 4:
        del history.entries[:excess]
        history.restart_offset = max(history.restart_offset - excess, 0)


def record_end(history: IdHistory, event: End) -> None:
    history.has_ended = True
    history.may_restart = event.id is None


def _is_episode_restart(history: IdHistory, entry: bytes, has_timestamp: bool) -> bool:
    """Whether `entry` repeats the first event of an ended episode, on a clock that can have restarted too."""
    if not history.may_restart:
        return False
    if has_timestamp:
        return entry == history.first_entry and _ENTRY.unpack(entry)[2] < MIN_UNIX_TIME
    return entry[:8] == history.first_entry[:8]
