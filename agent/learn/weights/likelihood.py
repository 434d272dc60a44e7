"""The tracker's log likelihood of each event, for many models at once, on all the data or on a sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agent.learn.batch import Batch, FilterResult, Floats, encode_episodes, list_label_indices
from agent.learn.corpus import Episode, compute_median_gap
from agent.learn.passes import FilterPass, run_passes
from agent.learn.weights.initialization import replace_setting
from agent.learn.weights.parameters import ParameterVector
from agent.mind.filter.primitives import IN_ALTERNATIVES, IN_CHANGES, IN_ITEMS
from rules import limits
from rules.compiler.program import compile_model
from rules.model import Model

# The two terms of an event's log likelihood: survival until it, and its log intensity.
WAIT, ARRIVAL = range(2)


@dataclass(frozen=True)
class Likelihood:
    """The episodes are shuffled, so any prefix of the events is a random sample.

    `grid` and `hypotheses` override the models' settings.
    """

    batch: Batch
    episodes: Sequence[Episode]
    grid: float | None = None
    hypotheses: int | None = None

    @classmethod
    def from_episodes(cls, model: Model, episodes: Sequence[Episode]) -> Likelihood:
        """Build the tracker's exact likelihood. Labels constrain it if any names one of the model's intentions."""
        shuffled = Random(0).sample(list(episodes), len(episodes))
        batch = encode_episodes(compile_model(model), shuffled)
        labels = list_label_indices(shuffled, model.get_names("intention"))
        return cls(
            _insert_wait_events(batch.apply_labels(labels) if (labels >= 0).any() else batch), shuffled
        )

    @classmethod
    def build_for_fitting(cls, model: Model, episodes: Sequence[Episode]) -> Likelihood:
        """Limit the grid step: on a coarse grid, mental events' probabilities do not quite sum to 1."""
        grid = max(min(model.settings.grid, compute_median_gap(episodes) / 2), limits.MIN_SECONDS)
        return replace(cls.from_episodes(model, episodes), grid=grid if model.get_names("mental") else None)

    def __len__(self) -> int:
        return len(self.batch.offsets) // 2

    def list_parameters(self, model: Model) -> ParameterVector:
        """Return the model's free parameters, with decays of at least one grid step."""
        return ParameterVector(model, self.grid or max(model.settings.resolution, limits.MIN_SECONDS))

    def take_events(self, n: int) -> Likelihood:
        """Restrict to the first `n` events. Filtering is causal, so a stream can be truncated anywhere."""
        if n >= len(self):
            return self
        batch, end = self.batch, 2 * n
        streams = int(np.searchsorted(batch.stream_starts, end))
        starts, actions = np.append(batch.stream_starts[:streams], end), batch.actions[batch.actions < end]
        return replace(
            self, batch=Batch(batch.events, batch.offsets[:end], starts, batch.windowed[:streams], actions)
        )

    def compute_by_event(self, models: Sequence[Model]) -> Floats:
        """Return log likelihoods indexed by model, event, and WAIT or ARRIVAL."""
        results = run_passes(self.batch, (FilterPass(self._compile_tables(model)) for model in models))
        return np.array([x.log_likelihood for x in results]).reshape(len(models), len(self), 2)

    def compute_totals(self, models: Sequence[Model]) -> Floats:
        totals: Floats = self.compute_by_event(models).sum(axis=(1, 2))
        return totals

    def select_hypothesis_limit(self, model: Model, max_loss: float, sample_size: int = 1000) -> Likelihood:
        """Use the fewest hypotheses that lose under `max_loss` nats per event against the model's setting."""
        model_limit, trial = int(model.settings.hypotheses), self.take_events(sample_size)
        if model.get_names("intention", "mental"):
            full = replace(trial, hypotheses=None)._compute_terms(model)
            for hypotheses in (n for n in (4, 8, 16, 32) if n < model_limit):
                change = replace(trial, hypotheses=hypotheses)._compute_terms(model) - full
                # Half the mean square estimates the divergence, with far less noise than the mean has.
                if np.mean(change[ARRIVAL::2] ** 2) / 2 < max_loss:
                    return replace(self, hypotheses=hypotheses)
        return replace(self, hypotheses=None)

    def _compile_tables(self, model: Model) -> NDArray[Any]:
        tables = compile_model(replace_setting(model, "grid", self.grid) if self.grid else model).tables
        tables[0]["hypotheses"] = self.hypotheses or model.settings.hypotheses
        return tables

    def run_filter(self, model: Model, draws: int = 0, seed: int = 0) -> FilterResult:
        return self.batch.run_filter(self._compile_tables(model), draws=draws, seed=seed)

    def _compute_terms(self, model: Model) -> Floats:
        return self.compute_by_event([model]).ravel()


def _insert_wait_events(batch: Batch) -> Batch:
    """Insert an empty event before each event, which receives the survival term of its likelihood."""
    empty = batch.events[batch.offsets[:, None] + np.arange(IN_ITEMS)]
    empty[:, [IN_ALTERNATIVES, IN_CHANGES]] = 0
    waits = len(batch.events) + IN_ITEMS * np.arange(len(empty))
    offsets = np.column_stack([waits, batch.offsets]).ravel()
    return Batch(
        np.append(batch.events, empty),
        offsets,
        2 * batch.stream_starts,
        batch.windowed,
        2 * batch.actions + 1,
    )
