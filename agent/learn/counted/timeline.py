"""Events as flat arrays: observed actions, optionally with mental events sampled from the posterior."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from agent.learn.batch import Floats, Ints
from agent.learn.corpus import Episode
from agent.learn.counted.bodies import Body
from agent.learn.counted.matches import EQUAL, KIND, NEEDS, NO_TERM, count_matches
from agent.learn.counted.soft_matches import count_soft_matches
from agent.learn.weights.initialization import get_observed_interval
from agent.learn.weights.likelihood import Likelihood
from agent.mind.filter.primitives import MENTAL_EVENT, ONSET, ONSET_AT_ACTION
from rules import limits
from rules.compiler.tables import NONE
from rules.events import get_effective_time
from rules.model import Model

# A long episode is split between the two folds in segments of this fraction of all actions.
_SEGMENT_FRACTION = 1 / 8


class EventTimeline:
    """Events sorted by stream, then by time. `kind` indexes `names`."""

    def __init__(
        self, names: list[str], t: Floats, kind: Ints, stream: Ints, episodes: Sequence[Episode]
    ) -> None:
        order = np.lexsort((t, stream))
        self.names, self.t, self.kind, self.stream = names, t[order], kind[order], stream[order]
        spans = np.array([get_observed_interval(episode) for episode in episodes], float)
        self.seconds = float(np.sum(spans[:, 1] - spans[:, 0])) or 1.0
        self._episodes = episodes
        self._ends = spans[:, 1].copy()
        self._name_indices = {name: n for n, name in enumerate(names)}
        self._by_kind = np.argsort(self.kind, kind="stable")
        self._kind_starts = np.searchsorted(self.kind[self._by_kind], np.arange(len(names) + 1))
        # Without a window, the waiting time before a stream's first action is unknown.
        windowed = np.array([episode.window is not None for episode in episodes])
        self._scored = windowed[self.stream] | (np.diff(self.stream, prepend=-1) == 0)
        self._encoded_bodies: dict[Body, Ints] = {}

    @classmethod
    def from_episodes(cls, names: list[str], episodes: Sequence[Episode]) -> EventTimeline:
        indices = {name: n for n, name in enumerate(names)}
        rows = [
            (get_effective_time(action), indices[action.action], stream)
            for stream, episode in enumerate(episodes)
            for action in episode.actions
            if action.action in indices
        ]
        t, kind, stream = np.array(rows, float).reshape(-1, 3).T
        return cls(names, t, kind.astype(np.int64), stream.astype(np.int64), episodes)

    @classmethod
    def from_posterior(cls, model: Model, likelihood: Likelihood, draws: int, seed: int) -> EventTimeline:
        """Return `draws` copies of the episodes, each with its own sampled mental history."""
        batch, actions = likelihood.batch, model.get_names("action")
        episodes = list(likelihood.episodes[: len(batch.windowed)])
        observed, random = cls.from_episodes(actions, episodes), np.random.default_rng(seed)
        parts = []
        for draw, history in enumerate(likelihood.run_filter(model, draws, seed).histories):
            mental = history[np.isin(history["kind"], (MENTAL_EVENT, ONSET, ONSET_AT_ACTION))]
            # A mental-event record means one or more events in its cell, so sample the additional ones.
            rates = np.bincount(mental["latent_type"]) / observed.seconds
            extra_rates = (
                (mental["kind"] == MENTAL_EVENT)
                * rates[mental["latent_type"]]
                * (mental["until"] - mental["t"])
                / 2
            )
            mental = np.repeat(mental, 1 + random.poisson(extra_rates))
            stream = np.searchsorted(batch.stream_starts, mental["event"], side="right") - 1
            t = random.uniform(mental["t"], mental["until"])
            parts.append((t, len(actions) + mental["latent_type"], stream + draw * len(episodes)))
            parts.append((observed.t, observed.kind, observed.stream + draw * len(episodes)))
        t, kind, stream = map(np.concatenate, zip(*parts, strict=True))
        return cls(actions + model.get_names("intention", "mental"), t, kind, stream, episodes * draws)

    @cached_property
    def halves(self) -> tuple[EventTimeline, EventTimeline]:
        """Two folds of the observed actions, with episodes assigned alternately."""
        size, fold_episodes = max(int(_SEGMENT_FRACTION * len(self.t)), 2), list[Episode]()
        for episode in self._episodes:
            actions = episode.actions
            segments = (
                Episode(episode.stream, [*actions[i : i + size]]) for i in range(0, len(actions), size)
            )
            fold_episodes += [episode] if len(actions) <= size else segments
        first, second = fold_episodes[::2], fold_episodes[1::2] or fold_episodes
        return self.from_episodes(self.names, first), self.from_episodes(self.names, second)

    def find_scored_events(self, name: str) -> Ints:
        """Return the indices of the `name` events that contribute to the likelihood."""
        kind = self._name_indices[name]
        return np.flatnonzero((self.kind == kind) & self._scored)

    @cached_property
    def gaps(self) -> Floats:
        gaps: Floats = np.diff(self.t)[np.diff(self.stream) == 0]
        return gaps

    @cached_property
    def has_ties(self) -> bool:
        """Whether more than 1% of consecutive events are simultaneous."""
        return bool(np.sum(self.gaps == 0) > 0.01 * len(self.gaps))

    @cached_property
    def decays(self) -> Floats:
        """The decays at which candidates are priced, from the short gaps to well above the long ones."""
        gaps = self.gaps[self.gaps > 0]
        short, long = np.quantile(gaps, (0.25, 0.9)) if len(gaps) else (1.0, 1.0)
        return np.geomspace(short, max(4 * long, 16 * short), 4).clip(limits.MIN_SECONDS, limits.MAX_SECONDS)

    def compute_counts(
        self, heads: Ints, bodies: Sequence[Body], decays: Sequence[float]
    ) -> tuple[Floats, Floats]:
        """Return each body's decayed count just before each event in `heads`, and its total integral."""
        if any(body.soft for body in bodies):
            results = [
                self._count_body(heads, body, decay) for body, decay in zip(bodies, decays, strict=True)
            ]
            return np.array([counts for counts, _ in results]), np.array(
                [integral for _, integral in results]
            )
        rows = np.array([self._encode_body(body) for body in bodies], np.int64).reshape(-1, limits.TERMS, 3)
        events = self.t, self.kind, self.stream, self._ends, self._by_kind, self._kind_starts
        counted: tuple[Floats, Floats] = count_matches(*events, heads, rows, np.array(decays, float))
        return counted

    def _count_body(self, heads: Ints, body: Body, decay: float) -> tuple[Floats, float]:
        if not body.soft:
            counts, integrals = self.compute_counts(heads, [body], [decay])
            return counts[0], integrals[0]
        predicates = np.full(len(self.names), NONE)
        for index, name in enumerate(dict.fromkeys(body.terms)):
            predicates[self._name_indices[name]] = index
        is_relevant = predicates[self.kind] != NONE
        is_relevant[heads] = True
        relevant = np.flatnonzero(is_relevant)
        events = self.t[relevant], predicates[self.kind[relevant]], self.stream[relevant], self._ends
        counts, integral = count_soft_matches(body, decay, *events)
        return counts[np.searchsorted(relevant, heads)], integral

    def _encode_body(self, body: Body) -> Ints:
        if body not in self._encoded_bodies:
            row = np.zeros((limits.TERMS, 3), np.int64)
            row[:, KIND] = NO_TERM
            row[: len(body.terms), KIND] = [self._name_indices[name] for name in body.terms]
            for i, j in body.order:
                row[j, NEEDS] |= 1 << i
            for i, j in body.equal:
                row[i, EQUAL] |= 1 << j
                row[j, EQUAL] |= 1 << i
            self._encoded_bodies[body] = row
        return self._encoded_bodies[body]
