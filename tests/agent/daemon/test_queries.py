import json

import pytest

from agent.daemon.core.queries import QueryHandler
from agent.daemon.settings import Settings
from tests.agent.daemon.rig import SimulatedDaemon
from tests.agent.live import open_tap, start_daemon, stop_daemon
from tests.agent.mind.test_scenes import WITH_ARM


@pytest.fixture
def model(tmp_path):
    (tmp_path / "cell.rules").write_text(WITH_ARM)
    return str(tmp_path / "cell.rules")


async def test_a_query_is_answered_on_the_streams_answer_topic(mosquitto, intentd, model):
    daemon = start_daemon(intentd, mosquitto, model=model)
    async with open_tap(mosquitto) as tap:
        await tap.wait_for_status(b"online")
        await tap.send("intentd/events/bo", {"t": 1, "action": "look"})
        await tap.send("intentd/events/ann", {"t": 2, "action": "take", "args": ["bolt#1"], "p": 0.9})
        await tap.send("intentd/query/bo", {"id": 7, "query": "has(W, bolt)"})
        answer = await tap.wait_for_message("intentd/answer/bo", id=7)
        await stop_daemon(daemon)
    assert answer["matches"] == [{"fluent": "has(ann,bolt#1)", "p": 0.9, "bindings": {"W": "ann"}}]


@pytest.mark.parametrize(
    ("stream", "request_", "kind", "expected"),
    [
        ("ann", {"query": "taken(nut)"}, "answer/ann", '"p": 0.0, "matches": []'),
        ("bo", {"query": "taken"}, "answer/bo", "not live"),
        ("ann", {"query": "takn"}, "answer/ann", "did you mean taken?"),
        ("ann", {"query": "taken@4"}, "answer/ann", "about the present"),
        ("ann", {"fluent": "taken"}, "rejected", "query"),
        ("ann", {"query": "x" * 5000}, "rejected", "at most"),
    ],
)
def test_a_query_always_gets_a_reply_and_opens_no_stream(model, stream, request_, kind, expected):
    daemon = SimulatedDaemon(model)
    daemon.send_message("intentd/events/ann", {"t": 1, "action": "look"})
    replies = QueryHandler(daemon.processor, Settings()).answer_query(
        f"intentd/query/{stream}", json.dumps(request_).encode(), daemon.now
    )
    ((topic, payload),) = daemon.record_publications(replies)
    assert topic == f"intentd/{kind}"
    assert expected in json.dumps(payload)
    assert list(daemon.processor.router.registry.live) == ["ann"]


def test_an_assist_that_another_streams_end_set_off_expires_on_time(model):
    daemon = SimulatedDaemon(model)
    daemon.send_message("intentd/events/ann", {"t": 0, "action": "reach", "args": ["bolt"]})
    daemon.send_message("intentd/events/bo", {"t": 0, "action": "reach", "args": ["nut"]})
    daemon.send_message("intentd/events/ann", {"t": 0, "end": True})
    assert daemon.get_states("assist", "bo") == ["start"]
    daemon.advance_time(5.1 + Settings().grace)
    assert daemon.get_payloads("intentd/assist/bo")[-1].get("reason") == "expired"
