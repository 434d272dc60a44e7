"""Small files that would expand in memory, and control characters on their way to a terminal."""

import logging
import tracemalloc
from contextlib import contextmanager

import pytest
from mcap.writer import CompressionType, Writer

from adapters.captures import mcap
from agent.cli.check import check
from agent.cli.terminal import NoticeHandler
from rules.errors import UserError
from rules.load import parse_model


@contextmanager
def assert_peak_below(megabytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes * 1e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("compression", [CompressionType.ZSTD, CompressionType.LZ4])
def test_an_mcap_chunk_is_decompressed_only_up_to_the_limit(tmp_path, monkeypatch, compression):
    with (path := tmp_path / "a.mcap").open("wb") as file:
        writer = Writer(file, chunk_size=1 << 30, compression=compression)
        writer.start()
        channel = writer.register_channel("intentd/events/a", "json", 0)
        for t in range(20):
            writer.add_message(channel, t, b"{%s}" % (b" " * 500_000), t)
        writer.finish()
    with mcap.open_mcap(str(path), "a.mcap") as capture:
        assert len(list(capture.messages)) == 20
    monkeypatch.setattr(mcap, "MAX_CHUNK", 1 << 20)
    with (
        assert_peak_below(5),
        pytest.raises(UserError, match="smaller chunk size"),
        mcap.open_mcap(str(path), "a"),
    ):
        pass


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("action '" + "a" * 1_000_000 + ".", "quote is not closed"),
        ("action a." + " a." * 500_000, "at most 120,000 statements"),
        ("action " + "a, " * 500_000 + "a.", "at most 50,000 items"),
    ],
    ids=["quote", "statements", "items"],
)
def test_an_oversized_rule_file_is_rejected_in_little_memory(text, cause):
    parse_model("action a.")
    with assert_peak_below(30), pytest.raises(UserError, match=cause):
        parse_model(text)


def test_escape_sequences_do_not_reach_the_terminal(tmp_path, capsys):
    (tmp_path / "m.rules").write_text("action a. intention g. assist h('k\x1b[2J') when g.")
    check(str(tmp_path / "m.rules"))
    NoticeHandler().handle(logging.makeLogRecord({"msg": "%s", "args": ("f\x1b[2J.csv",)}))
    for text in capsys.readouterr():
        assert "\\x1b[2J" in text and "\x1b" not in text
