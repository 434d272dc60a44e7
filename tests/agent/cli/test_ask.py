import json

import pytest

from tests.rules.world.test_timeline import PAPER

EVENTS = """{"stream": "home", "t": 3, "action": "arrive", "args": ["bob", "kitchen"], "p": 0.95}
{"stream": "work", "t": 4, "action": "arrive", "args": ["bob", "garage"]}
"""


@pytest.fixture
def ask(intentd, tmp_path):
    model = tmp_path / "bob.rules"
    model.write_text(PAPER.format("0.87 ::"))
    return lambda *args: intentd("ask", "-", "--model", model, *args, input=EVENTS)


def test_ask_prints_a_line_for_each_query(ask):
    result = ask("--stream", "home", "located(bob,kitchen)@4", "located(bob,garage)@1970-01-01T00:00:09Z")
    first, second = map(json.loads, result.stdout.splitlines())
    assert (first["query"], first["p"], second["p"]) == ("located(bob,kitchen)@4", 0.8265, 0)
    assert first["matches"][0]["because"] == [{"t": 3, "event": "arrive(bob,kitchen)"}]


def test_ask_answers_for_each_stream_and_says_when_it_sampled(ask):
    answers = [json.loads(line) for line in ask("located(bob,L)", "--samples", "200").stdout.splitlines()]
    assert [(x["stream"], x["matches"][0]["bindings"], x["exact"]) for x in answers] == [
        ("home", {"L": "kitchen"}, False),
        ("work", {"L": "garage"}, False),
    ]


@pytest.mark.parametrize(
    ("args", "expected_message"),
    [(["located@noon"], "not a time"), (["located", "--stream", "hom"], "mean home?")],
)
def test_an_invalid_query_gives_a_one_line_error(ask, args, expected_message):
    result = ask(*args)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert expected_message in result.stderr
