"""A minimal MQTT 3.1.1 codec for sending pre-encoded load. A full client would be the bottleneck."""

from collections.abc import Iterable
from typing import NamedTuple

_CONNECT, _SUBSCRIBE, _PUBLISH_AT_QOS_1 = 0x10, 0x82, 0x32
PUBLISH, LAST_PUBLISH, SUBACK = 0x30, 0x3F, 0x90


class ReceivedMessage(NamedTuple):
    topic: str
    payload: bytes


def encode_handshake(filters: Iterable[str]) -> bytes:
    """Connect with a clean session and no keep-alive, and subscribe at QoS 0."""
    subscriptions = b"".join(_prefix_length(name.encode()) + b"\0" for name in filters)
    return _encode_packet(
        _CONNECT, _prefix_length(b"MQTT") + b"\4\2\0\0" + _prefix_length(b"")
    ) + _encode_packet(_SUBSCRIBE, b"\0\1" + subscriptions)


def encode_publish(topic: str, payload: bytes, packet_id: int) -> bytes:
    return _encode_packet(_PUBLISH_AT_QOS_1, _prefix_length(topic.encode()) + packet_id.to_bytes(2) + payload)


def pop_packet(buffer: bytearray) -> tuple[int, bytes] | None:
    """Remove the first packet, and return its first byte and its body. None if it is incomplete."""
    size, index, buffered_size = 0, 1, len(buffer)
    while index < buffered_size:
        digit = buffer[index]
        size |= (digit & 0x7F) << 7 * (index - 1)
        index += 1
        if digit < 0x80:
            if buffered_size < index + size:
                break
            packet = buffer[0], bytes(buffer[index : index + size])
            del buffer[: index + size]
            return packet
    return None


def decode_publish(body: bytes) -> ReceivedMessage:
    index = 2 + (body[0] << 8 | body[1])
    return ReceivedMessage(body[2:index].decode(), body[index:])


def _prefix_length(field: bytes) -> bytes:
    return len(field).to_bytes(2) + field


def _encode_packet(first_byte: int, body: bytes) -> bytes:
    head, size = [first_byte], len(body)
    while size > 0x7F:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    head.append(size)
    return bytes(head) + body
