"""Converts uncertain action reports to certain ones, as the regressions require."""

from dataclasses import replace

from msgspec import structs

from agent.learn.corpus import Episode
from rules.events import Action, ActionAlternative

# The probability from which the tracker's history includes an action.
_MIN_PROBABILITY = 0.5


def resolve_uncertain_actions(episode: Episode) -> Episode:
    """Drop the person's actions that probably did not happen, and keep the likeliest alternative of the others."""
    events = []
    for event in episode.events:
        if isinstance(event, Action) and event.by is None and (event.p < 1 or event.alternatives):
            alternatives = [ActionAlternative(event.action, event.args, event.p), *event.alternatives]
            if sum(alternative.p for alternative in alternatives) < _MIN_PROBABILITY:
                continue
            best = max(alternatives, key=lambda alternative: alternative.p)
            event = structs.replace(event, action=best.action, args=best.args, p=1.0, alternatives=())
        events.append(event)
    return replace(episode, events=events)
