"""Compressed MessagePack, tuned for speed."""

from threading import Lock
from typing import Any

import zstandard
from msgspec import msgpack

# A Python caller may put NumPy scalars in an event.
encode = msgpack.Encoder(enc_hook=lambda scalar: scalar.item()).encode

_compressor = zstandard.ZstdCompressor(level=-1)
_decompressor = zstandard.ZstdDecompressor()
_lock = Lock()  # trackers may run in several threads


def pack_value(value: object) -> bytes:
    encoded = encode(value)
    with _lock:
        # Copied, since the result keeps an allocation as large as the input.
        return bytes(memoryview(_compressor.compress(encoded)))


def unpack_value(packed: bytes, value_type: Any = Any) -> Any:
    """Without `value_type`, tuples come back as lists, except as dictionary keys."""
    with _lock:
        encoded = _decompressor.decompress(packed)
    return msgpack.decode(encoded, type=value_type)
