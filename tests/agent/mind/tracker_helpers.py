"""Helpers that run a tracker in a test."""

from agent.mind.tracker import Tracker
from rules.events import Action
from rules.load import parse_model


def create_tracker(text, detail=False):
    return Tracker(parse_model(text), detail)


def make_action(t, text, **fields):
    action, *args = text.split()
    return Action("s", float(t), action, tuple(args), **fields)


def observe_events(tracker, events):
    return [message for event in events for message in tracker.observe(event)]


def select_beliefs(messages):
    return [message for message in messages if message.kind == "belief" and message.cause == "event"]


def select_triggers(messages, kind=None):
    return [message for message in messages if message.kind != "belief" and kind in (None, message.kind)]
