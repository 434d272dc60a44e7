"""Episodes encoded once, to be run through the tracker's filter under any number of models."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from agent.learn.corpus import Episode, list_action_labels
from agent.mind.filter.encoding import EventEncoder
from agent.mind.filter.objects import ObjectTable
from agent.mind.filter.primitives import (
    IN_ITEMS,
    IN_LABEL,
    IN_ONSET,
    NO_INTENTION,
    NO_TRANSITION,
    UNLABELLED,
    SampledTransition,
    Workspace,
    run_batch,
)
from rules.compiler.program import Program
from rules.compiler.records import allocate_record
from rules.compiler.tables import NONE
from rules.events import Action, Fact
from rules.syntax import nodes as s
from rules.world.axioms import Axioms
from rules.world.signals import convert_signals_to_facts
from rules.world.state import Assignment, World, get_event_time

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]

_per_thread = threading.local()


def get_workspace() -> NDArray[Any]:
    """Return this thread's workspace. The kernel releases the GIL, so threads cannot share one."""
    if not hasattr(_per_thread, "workspace"):
        _per_thread.workspace = allocate_record(Workspace)
    workspace: NDArray[Any] = _per_thread.workspace
    return workspace


class FilterResult(NamedTuple):
    log_likelihood: Floats  # by event
    active: Floats  # by event and intention; empty unless requested
    histories: list[NDArray[Any]]  # posterior samples, each an array of latent events in time order


class LabelConstraints(NamedTuple):
    """What the labels say of each action, as `Batch.apply_labels` takes it."""

    intention: Ints  # an index, NO_INTENTION or UNLABELLED
    opens: Ints  # whether the action is its intention's first: 1, 0, or NONE if unknown


@dataclass(frozen=True)
class Batch:
    """Encoded events, valid for every model with the same declarations, object kinds and effects."""

    events: Floats
    offsets: Ints
    stream_starts: Ints
    windowed: Bools
    actions: Ints  # event index of each of the episodes' `actions`

    def run_filter(
        self, tables: NDArray[Any], active: bool = False, draws: int = 0, seed: int = 0
    ) -> FilterResult:
        event_count, capacity = len(self.offsets), 4 * len(self.offsets) + 64
        log_likelihood, probabilities = (
            np.zeros(event_count),
            np.zeros((event_count * active, tables[0]["n_intentions"])),
        )
        while True:
            samples = np.zeros((draws, capacity), SampledTransition.dtype)
            inputs = self.events, self.offsets, self.stream_starts, self.windowed
            required = run_batch(
                tables, get_workspace(), *inputs, log_likelihood, probabilities, samples, draws, seed
            )
            if required <= capacity:
                rows = [row[row["kind"] != NO_TRANSITION][::-1] for row in samples]
                return FilterResult(
                    log_likelihood, probabilities, [r[np.argsort(r["event"], kind="stable")] for r in rows]
                )
            capacity = required

    def apply_labels(self, labels: Ints, opens: Ints | None = None) -> Batch:
        """Return a copy with each action's intention fixed by `labels`, and its onset flag by `opens`."""
        events = self.events.copy()
        events[self.offsets[self.actions] + IN_LABEL] = labels
        if opens is not None:
            events[self.offsets[self.actions] + IN_ONSET] = opens
        return Batch(events, self.offsets, self.stream_starts, self.windowed, self.actions)


def list_label_indices(episodes: Sequence[Episode], intentions: list[str]) -> Ints:
    """Return each action's intention index: NO_INTENTION between an episode's labels, UNLABELLED without any."""
    indices = {name: index for index, name in enumerate(intentions)}
    return np.array(
        [
            indices.get(covering[-1].intention, UNLABELLED)
            if covering
            else (NO_INTENTION if episode.labels else UNLABELLED)
            for episode in episodes
            for covering in list_action_labels(episode)
        ],
        np.int64,
    )


def build_label_constraints(episodes: Sequence[Episode], intentions: list[str]) -> LabelConstraints:
    """Without `intentions`, every action has NO_INTENTION."""
    labels = list_label_indices(episodes, intentions)
    if not intentions:
        return LabelConstraints(np.full(len(labels), NO_INTENTION), np.full(len(labels), NONE))
    label_ids = [id(x[-1]) if x else 0 for episode in episodes for x in list_action_labels(episode)]
    opens = (np.diff(label_ids, prepend=0) != 0) & (labels >= 0)
    return LabelConstraints(labels, np.where(labels == UNLABELLED, NONE, opens))


def encode_episodes(program: Program, episodes: Sequence[Episode]) -> Batch:
    # Kernels read each stream's first event unchecked, so an empty episode gets a zero-length window.
    episodes = [x if x.actions or x.window else Episode(x.stream, window=(0.0, 0.0)) for x in episodes]
    encoder, axioms = EventEncoder(program), Axioms(program.model)
    flat: list[float] = []
    offsets: list[int] = []
    starts, actions = [0], []
    for episode in episodes:
        for is_action, event in _encode_episode(program, encoder, World(axioms), episode):
            if is_action:
                actions.append(len(offsets))
            offsets.append(len(flat))
            flat += event
        starts.append(len(offsets))
    windowed = np.array([episode.window is not None for episode in episodes], bool)
    return Batch(
        np.array(flat, float),
        np.array(offsets, np.int64),
        np.array(starts),
        windowed,
        np.array(actions, np.int64),
    )


def _encode_episode(
    program: Program, encoder: EventEncoder, world: World, episode: Episode
) -> Iterator[tuple[bool, list[float]]]:
    objects, updates = ObjectTable(program.names), dict(world.facts)
    if episode.window:
        yield False, encoder.encode_event(episode.window[0], None, updates, objects)
        updates = {}
    for event in convert_signals_to_facts(program.model.get_statements(s.SignalFluent), episode.events):
        assert isinstance(event, Action | Fact | Assignment)
        action = event if isinstance(event, Action) and event.by is None else None
        updates |= world.apply_event(event)
        encoded = encoder.encode_event(get_event_time(event), action, updates, objects)
        if action or len(encoded) > IN_ITEMS:
            yield action is not None, encoded
        updates = {}
    if episode.window:
        yield False, encoder.encode_event(episode.window[1], None, {}, objects)
