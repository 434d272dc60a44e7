import random

import pytest

from agent.learn import corpus
from agent.learn.corpus import read_episodes, read_training_events
from rules.errors import UserError
from rules.events import Action, End, Heartbeat, Signals


def test_reading_for_a_fit_stops_at_the_first_action_over_the_limit(monkeypatch):
    monkeypatch.setattr(corpus, "MAX_ACTIONS", 5)
    actions = iter([Action("s", float(t // 2), "a", id=str(t // 2)) for t in range(100)])
    with pytest.raises(UserError, match="over 5 actions"):
        read_training_events(actions, signals=False)
    assert len(list(actions)) == 89


@pytest.mark.parametrize("lateness", [0, 3])
def test_a_fit_keeps_few_signals_and_heartbeats_and_sees_the_same_episodes(lateness):
    rng, events = random.Random(0), []
    for n in range(3000):
        at = rng.choice("ab"), n - lateness * rng.random()
        kinds = [Signals(*at, {"speed": 1.0}), Heartbeat(*at, True), Action(*at, "a"), End(*at, True)]
        events += rng.choices(kinds, [40, 20, 2, 1])

    def summarize_episodes(items):
        return [(episode.stream, episode.actions, episode.window) for episode in read_episodes(items)]

    reduced, with_signals = (read_training_events(events, signals) for signals in (False, True))
    assert summarize_episodes(reduced) == summarize_episodes(events) == summarize_episodes(with_signals)
    assert len(reduced) < len(events) / (2 if lateness else 5)
    assert [x for x in with_signals if type(x) is Signals] == [x for x in events if type(x) is Signals]
