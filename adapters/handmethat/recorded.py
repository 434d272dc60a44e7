"""Reads HandMeThat files through the live feed, so that both give the same events."""

from collections.abc import Iterable, Iterator

from adapters.files import Record, build_line_error
from adapters.handmethat.live import HandMeThatFeed
from adapters.handmethat.text import read_text
from adapters.payloads import check_size, decode_payload
from adapters.values import sanitize_stream_name
from rules.errors import InputError, UserError
from rules.events import Event


def read_documents(
    records: Iterable[Record], source: str, stream: str, merge_robot: bool, number_first: bool
) -> Iterator[Event]:
    """Each episode or transcript is a numbered stream of its own. Standalone action objects share `stream`."""
    shared_feed = HandMeThatFeed(stream, merge_robot)
    for index, (line, record) in enumerate(records):
        try:
            document = decode_payload(record)
            feed = shared_feed
            if isinstance(document, dict) and "arguments" not in document and (index or number_first):
                feed = HandMeThatFeed(sanitize_stream_name(f"{stream}-{index:04d}"), merge_robot)
            yield from feed.feed_document(document)
        except InputError as error:
            raise build_line_error(source, line, error) from None
    yield from shared_feed.finish()


def read_text_log(lines: Iterable[str], source: str, stream: str, merge_robot: bool) -> Iterator[Event]:
    """Read the simulator's terminal output, which may include prompts and typed commands."""
    feed = HandMeThatFeed(stream, merge_robot)
    for number, line in enumerate(lines, 1):
        try:
            check_size(line.encode())
            yield from feed.feed_steps(read_text(line))
        except InputError as error:
            raise build_line_error(source, number, error) from None
    yield from feed.finish()
    if not feed.export_state().next_time:
        raise UserError(f"{source}: none of HandMeThat's action sentences is in it; check --format")
