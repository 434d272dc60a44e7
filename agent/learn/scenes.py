"""Spatial relations for learning: their updates in recorded scenes, and candidate rule bodies over them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from agent.learn.corpus import Episode
from rules.events import Action, End, Event, Fact, Signals, get_object_kind
from rules.model import Model
from rules.scenes import Scene
from rules.space.layout import PERSON, Layout
from rules.space.relations import RelationTracker
from rules.spatial_kernels import DEFAULT_KERNELS, ZONE_RELATION, build_statement
from rules.syntax import nodes as s
from rules.world.state import Assignment, get_event_time
from rules.world.store import Changes

_MAX_ATOMS = 200


def build_default_relations() -> Model:
    """Return the initial model for tracks without rules: each relation with its default kernel."""
    return Model(
        build_statement(s.Atom(name), kernel)
        for name, kernel in DEFAULT_KERNELS.items()
        if name != ZONE_RELATION
    )


def derive_relations(items: Iterable[Event | Scene], model: Model | None) -> Iterator[Event | Assignment]:
    """Replace each scene with the relation updates and actions that the tracker would derive under `model`."""
    updater = RelationTracker(Layout(model)) if model and model.relations else None
    for item in items:
        for event in (updater.observe_scene(item) if updater else ()) if isinstance(item, Scene) else (item,):
            if updater and isinstance(event, End):
                updater.forget_stream(event.stream)
            yield event


def has_relations(episodes: Sequence[Episode]) -> bool:
    return any(isinstance(event, Assignment) for episode in episodes for event in episode.events)


def delay_relations(episode: Episode) -> Episode:
    """Defer relation updates, except the first, until just after the next action.

    An action such as a turn is reported when it ends. The relations reveal it by then, so rules fitted to
    them would describe it instead of forecasting it.
    """
    events: list[Action | Fact | Signals | Assignment] = []
    pending: Changes = {}
    acted_at = next((event.t for event in episode.events if isinstance(event, Assignment)), None)
    if acted_at is None:
        return episode
    for event in episode.events:
        if isinstance(event, Assignment):
            pending |= event.fluents
        else:
            events.append(event)
            acted_at = event.t if isinstance(event, Action) else acted_at
        if pending and event.t == acted_at and isinstance(event, Action | Assignment):
            events.append(Assignment(episode.stream, get_event_time(event), pending))
            pending = {}
    return replace(episode, events=events)


def list_spatial_bodies(model: Model, episodes: Sequence[Episode]) -> list[tuple[s.Term, ...]]:
    """Return each observed relation to a kind, landmark or zone, alone and, for objects, joined with `near`."""
    if not model.relations:
        return []
    location_names = {
        statement.name for statement in model.statements if isinstance(statement, s.Landmark | s.Zone)
    }
    counts: Counter[tuple[str, str]] = Counter()
    for event in (event for episode in episodes for event in episode.events):
        for name, (target,) in event.fluents if isinstance(event, Assignment) else ():
            counts[name, get_object_kind(target)] += 1
            if target in location_names:
                counts[name, target] += 1
    terms = {key: s.Term("atom", (s.Atom(key[0], key[1:]),)) for key, _ in counts.most_common(_MAX_ATOMS)}
    pairs = [
        (terms["near", target], term)
        for (name, target), term in terms.items()
        if name != "near" and target != PERSON and ("near", target) in terms
    ]
    return [*((term,) for term in terms.values()), *pairs]


def prune_unused_relations(model: Model) -> Model:
    """Restrict each relation to the targets that some rule reads. The others would cost time at every frame."""
    statements: list[s.Statement] = []
    for statement in model.statements:
        if not isinstance(statement, s.Spatial):
            statements.append(statement)
        elif mentions := [
            atom for atom in model.relations[statement.relation.name] if atom is not statement.relation
        ]:
            args = {arg for atom in mentions for arg in atom.args or (s.ANY,)}
            named = sorted(arg for arg in args if isinstance(arg, str))
            relation = s.Atom(statement.relation.name, tuple(named) if len(named) == len(args) else ())
            statements.append(s.Spatial(relation, statement.edge, statement.soft, statement.within))
    return Model(statements)
