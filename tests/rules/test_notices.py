from pathlib import Path

import pytest

import rules.load
from rules.checks.notices import list_notices
from rules.describe import describe_model
from rules.load import load_model, parse_model

MODEL = """action go(place), use(thing). intention wash. fluent at(place), running(thing), blocked, busy.
plan wash: go(sink), use(sink), use(bin_a), use(bin_b), use(pan), use(pen). go(P) initiates at(P).
use(sink) initiates running(sink). fluent close when headway < 1s until headway > 2s.
"""
UNSET = "no statement sets the guard {}, so it is false until an event reports it"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("assist help when wash, at(sink), not running(_), close.", []),
        ("assist help when wash, not at(snik).", ["the object 'snik' occurs once; did you mean 'sink'?"]),
        ("assist help when wash, at('sinks#2').", ["the object 'sinks' occurs once; did you mean 'sink'?"]),
        ("kind place: sank.", ["the object 'sank' occurs once; did you mean 'sink'?"]),
        ("kind thing: plate, slate.", []),
        ("fluent far when headwy > 3s.", ["the signal 'headwy' occurs once; did you mean 'headway'?"]),
        ("assist help when wash, not blocked.", [UNSET.format("blocked")]),
        ("assist help when wash, not running(stove).", [UNSET.format("running(stove)")]),
        ("blocked holds when busy. assist help when wash, not blocked.", [UNSET.format("busy")]),
    ],
)
def test_notices_name_probable_mistakes(text, expected):
    model = parse_model(MODEL + text)
    assert list_notices(model) == [(4, notice) for notice in expected]
    assert all(f"model:4: notice: {notice}" in describe_model(model) for notice in expected)


def test_no_pack_has_a_notice():
    packs = sorted(Path(rules.load.__file__).with_name("packs").glob("*.rules"))
    assert {notice for pack in packs for notice in list_notices(load_model(pack.stem))} == set()
    assert packs
