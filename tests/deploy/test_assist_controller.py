"""The ROS 2 example's decisions, which need no ROS."""

import json
import time

import pytest

from deploy.ros2.assist_controller import AssistController


def encode_open_assists(*ids, sent):
    return json.dumps({"assists": [{"id": id, "sent": sent, "ttl": 600} for id in ids]})


@pytest.fixture
def robot():
    calls = []

    def stop_motion(assist):
        calls.append(f"stop {assist['id']}")
        controller.finish(assist, "failed")

    controller = AssistController(
        lambda it: calls.append(f"begin {it['id']}"), stop_motion, lambda _: None, 4
    )
    controller.on_connection(True)
    controller.on_status("online")
    return controller, calls


def test_an_assist_begins_once_and_stops_when_it_leaves_the_list(robot):
    (controller, calls), now = robot, time.time()
    for text in (
        encode_open_assists("a", sent=now),
        encode_open_assists("a", sent=now),
        encode_open_assists("b", sent=now),
        "",
    ):
        controller.on_open_assists(text)
    assert calls == ["begin a", "stop a", "begin b", "stop b"]


def test_an_expired_assist_never_begins(robot):
    controller, calls = robot
    controller.on_open_assists(encode_open_assists("a", sent=time.time() - 601))
    assert calls == []


@pytest.mark.parametrize(
    ("callback", "bad", "good"), [("on_status", "offline", "online"), ("on_connection", False, True)]
)
def test_an_outage_stops_an_assist_permanently(robot, callback, bad, good):
    (controller, calls), text = robot, encode_open_assists("a", sent=time.time())
    controller.on_open_assists(text)
    getattr(controller, callback)(bad)
    assert calls == ["begin a", "stop a"]
    getattr(controller, callback)(good)
    controller.on_open_assists(text)
    assert calls == ["begin a", "stop a"]


def test_a_list_left_by_a_crashed_daemon_is_ignored(robot):
    controller, calls = robot
    controller.on_status("offline")
    controller.on_open_assists(encode_open_assists("a", sent=time.time()))
    controller.on_status("online")
    assert calls == []


def test_the_robot_accepts_one_assist_at_a_time_and_reports_after_an_outage():
    begun, stopped, sent = [], [], []
    controller = AssistController(begun.append, stopped.append, lambda text: sent.append(json.loads(text)), 4)
    controller.on_connection(True)
    controller.on_status("online")
    controller.on_open_assists(encode_open_assists("a", "b", sent=time.time()))
    controller.send_accepted()
    controller.on_connection(False)
    controller.finish(*stopped, "failed")
    assert sent == [{"id": "a", "result": "accepted", "eta": 4}] * 2
    controller.on_connection(True)
    assert sent[2:] == [{"id": "a", "result": "failed"}, {"id": "b", "result": "accepted", "eta": 4}]
    assert [assist["id"] for assist in begun] == ["a", "b"]
