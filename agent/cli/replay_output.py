"""Replay recordings through the tracker, and print its messages as the daemon would publish them."""

import sys
from collections import Counter
from collections.abc import Iterable

import msgspec

from agent.cli.events import Recording, get_batch_size, iter_batches
from agent.cli.terminal import print_notice
from agent.mind.messages import Message
from agent.protocol.topics import PrintedMessage, build_topic
from rules.errors import InputError, UnknownAssistError, UserError
lazy from agent.mind.tracker import Tracker

MAX_LISTED = 10


def format_counts(counts: Counter[str]) -> str:
    names = ", ".join(f"{name} ({count})" for name, count in counts.most_common(MAX_LISTED))
    return f"{names} and {len(counts) - MAX_LISTED} more" if len(counts) > MAX_LISTED else names


def print_replay(recordings: Iterable[Recording], tracker: Tracker, prefix: str) -> None:
    """Like the daemon, continue after a rejected event. Raise UserError for the rejections at the end."""
    write, encode = sys.stdout.buffer.write, msgspec.json.Encoder().encode_lines

    def encode_messages(messages: list[Message]) -> bytes:
        return encode(
            [
                PrintedMessage(build_topic(prefix, message.kind, message.stream), message)
                for message in messages
            ]
        )

    rejections = []
    rejected_count = unmatched_count = 0
    for source, events in recordings:
        for batch in iter_batches(enumerate(events, 1), get_batch_size(source)):
            outputs = []
            for number, event in batch:
                try:
                    outputs.append(encode_messages(tracker.observe(event)))
                except UnknownAssistError:
                    unmatched_count += 1
                except InputError as error:
                    if (rejected_count := rejected_count + 1) <= MAX_LISTED:
                        location = f"{source}: event {number} (stream {event.stream}, t={event.t})"
                        rejections.append(f"{location}: {error}")
            write(b"".join(outputs))
    write(encode_messages(tracker.finish()))

    if tracker.unknown:
        print_notice(f"The model does not know these actions: {format_counts(tracker.unknown)}")
    if tracker.unknown_objects:
        print_notice(f"The model does not name these objects: {format_counts(tracker.unknown_objects)}")
    if unmatched_count:
        print_notice(f"Skipped feedback that fits no assist of this model ({unmatched_count:,}).")
    if rejected_count > MAX_LISTED:
        rejections.append(f"and {rejected_count - MAX_LISTED} more events were refused")
    if rejections:
        raise UserError("\n".join(rejections))
