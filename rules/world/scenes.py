"""Fluents that the streams of one scene share. In the scene's copy, `self` is the stream's name."""

from rules.syntax.nodes import SELF
from rules.world.axioms import Axioms
from rules.world.store import Changes


def get_scene_name(stream: str) -> str:
    """Streams whose names give no scene are all in one.

    >>> get_scene_name("cell-3:ana"), get_scene_name("ana")
    ('cell-3', '')
    """
    return stream.rpartition(":")[0]


def update_scene_facts(axioms: Axioms, scene_facts: Changes, stream: str, changes: Changes) -> Changes:
    """Write the shared fluents among one stream's `changes` to `scene_facts`, and return them."""
    updates = _rename_argument(
        {fact: p for fact, p in changes.items() if fact[0] in axioms.shared}, SELF, stream
    )
    scene_facts |= updates
    for fact, p in updates.items():
        if not p and fact not in axioms.initially:
            del scene_facts[fact]
    return updates


def localize_facts(stream: str, shared_facts: Changes) -> Changes:
    """Return a scene's facts as one of its streams stores them."""
    return _rename_argument(shared_facts, stream, SELF)


def _rename_argument(facts: Changes, old: str, new: str) -> Changes:
    return {
        (name, tuple([new if arg == old else arg for arg in args])): p for (name, args), p in facts.items()
    }
