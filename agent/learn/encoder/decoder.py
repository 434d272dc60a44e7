"""The compiled counted rules, differentiable in their weights and in the mental history."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot, pad

from agent.learn.corpus import Episode
from agent.learn.encoder.windows import DecoderWindow, MatchLevel
from agent.mind.filter.primitives import MAX_COUNT
from rules.compiler.program import Program
from rules.limits import MAX_SECONDS, MIN_SECONDS, WEIGHT
from rules.load import build_model
from rules.model import Model
from rules.syntax import nodes as s

_MIN_RATE = 1e-9


def is_decodable(model: Model, episodes: Sequence[Episode]) -> bool:
    """Whether the model has only base rates and counted rules, and every action is certain."""
    noisy = model.noise != s.Noise()
    plain_rules = all(
        rule.effect == "add" and set(rule.head.args) <= {s.ANY} and all(map(model.is_event, rule.body))
        for rule in model.get_statements(s.Rule)
    )
    certain = all(a.p == 1 and not a.alternatives for episode in episodes for a in episode.actions)
    return plain_rules and certain and not (noisy or model.settings.pace or model.get_names("intention"))


def _is_fixed(rule: s.Rule) -> bool:
    return rule.frozen or rule.weight == 0


def _compute_decayed_scan(
    values: Tensor, decay_factor: Tensor, max_length: int, use_max: bool = False
) -> Tensor:
    """Compute v[i] = values[i] + decay_factor[i] v[i - 1], or their maximum, in log(n) doubling steps."""
    for step in (1 << n for n in range((max_length - 1).bit_length())):
        earlier = decay_factor * pad(values[:-step], (step, 0))
        values = torch.maximum(values, earlier) if use_max else values + earlier
        decay_factor = decay_factor * pad(decay_factor[:-step], (step, 0))
    return values


def _compute_counts(level: MatchLevel, events: Tensor, below: Tensor, decay: Tensor) -> Tensor:
    """Return each slot's count after each of its updates."""
    decay = decay[level.rule]
    extended = pad(below, (0, 1), value=1.0)[level.source] * torch.exp(-level.source_age / decay)
    decay_factor = torch.exp(-level.gap / decay) * level.continues
    increments = events[level.point, level.predicate] * level.weight * extended
    counts = _compute_decayed_scan(increments, decay_factor, level.max_length)
    if counts.max() > MAX_COUNT:
        # Clamping a count at each update subtracts the largest decayed excess so far.
        excess = (counts - MAX_COUNT).relu()
        counts = counts - _compute_decayed_scan(excess, decay_factor, level.max_length, use_max=True)
    return counts


class Decoder(nn.Module):
    heads: Tensor
    free_bases: Tensor
    free_rules: Tensor

    def __init__(self, program: Program) -> None:
        super().__init__()
        self._model, self._names, tables = program.model, program.names, program.tables[0]
        counted = tables["excitation_rules"][: tables["n_excitation_rules"]]
        rules, n_heads = (
            tables["rules"][counted["rule"]],
            self._names.first_latent + len(self._names.latent_types),
        )
        self._statements: list[int] = rules["statement"].tolist()
        self.log_base, self.log_weight, self.log_decay = (
            nn.Parameter(torch.tensor(values.tolist()).clamp(min=_MIN_RATE).log())
            for values in (tables["base"][:n_heads], tables["weight"][counted["rule"]], counted["decay"])
        )
        frozen = {
            n: x for n, x in enumerate(self._model.statements) if isinstance(x, s.Rule) and _is_fixed(x)
        }
        fixed = {self._names.predicate[rule.head.name] for rule in frozen.values() if not rule.body}
        self.register_buffer("heads", one_hot(torch.tensor(rules["head"].tolist()).long(), n_heads).float())
        self.register_buffer("free_bases", torch.tensor([head not in fixed for head in range(n_heads)]))
        self.register_buffer("free_rules", torch.tensor([n not in frozen for n in self._statements]))

    def forward(self, window: DecoderWindow, history: Tensor, probabilities: Tensor | None = None) -> Tensor:
        """Return each cell's log density of its action and of its mental event, located at its midpoint.

        `history` has a row per cell and a column per mental event: 0 or 1, or a relaxation. A cell's own
        event does not change its rate, so `probabilities` may replace it there to reduce variance.
        """
        n_actions, first_latent = len(self._names.actions), self._names.first_latent
        action_mask = one_hot(window.action + 1, first_latent + 1)[:, 1:].float()
        events = torch.stack([pad(history, (first_latent, 0)), pad(action_mask, (0, history.shape[1]))], 1)
        rate, exposure = self._compute_rates(window, events.flatten(0, 1))
        action_rate = rate[:, 1, :n_actions] * window.tempo[:, None]
        mental = history if probabilities is None else probabilities
        return (
            (action_mask[:, :n_actions] * action_rate.clamp(min=1e-30).log()).sum(1)
            + action_mask[:, :n_actions].sum(1)
            * self._correct_for_resolution(action_rate.sum(1), window.tied)
            - exposure[:, :n_actions].sum(1) * window.tempo
            + (mental * rate[:, 0, first_latent:].log()).sum(1)
            - exposure[:, first_latent:].sum(1) * window.open
        )

    def _compute_rates(self, window: DecoderWindow, events: Tensor) -> tuple[Tensor, Tensor]:
        """Return each head's rate at the midpoint and end of each cell, and its integral over the cell."""
        base = torch.where(self.free_bases, self.log_base, self.log_base.detach()).exp()
        weight, decay = (
            torch.where(self.free_rules.bool(), x, x.detach()).exp()
            for x in (self.log_weight, self.log_decay)
        )
        levels = [events.new_zeros(0)]
        for level in window.levels:
            levels.append(_compute_counts(level, events, levels[-1], decay))
        counts = pad(torch.cat(levels), (0, 1))[window.latest] * torch.exp(-window.age / decay)
        at_start = weight * torch.unflatten(counts, 0, (-1, 2))
        half = window.width[:, None, None] / 2 / decay
        rate = base + (at_start * torch.exp(-half)) @ self.heads
        exposure = (at_start * decay * -torch.expm1(-half)).sum(1) @ self.heads
        return rate, base * window.width[:, None] + exposure

    def _correct_for_resolution(self, action_rate: Tensor, tied: Tensor) -> Tensor | float:
        """Return the log correction for scoring a gap as an interval of the clock's resolution."""
        if not self._model.settings.resolution:
            return 0.0
        x = (action_rate * self._model.settings.resolution / 2).clamp(1e-6, 20.0)
        return (torch.where(tied, -torch.expm1(-x), torch.sinh(x)) / x).log()

    def export_model(self) -> Model:
        """Return the model with the current weights."""

        def round_values(logs: Tensor, low: float, high: float) -> list[float]:
            return [float(f"{x:.4g}") for x in logs.exp().clamp(low, high).tolist()]

        statements, names = list(self._model.statements), self._names
        weights = round_values(self.log_weight, 0, WEIGHT)
        decays = round_values(self.log_decay, MIN_SECONDS, MAX_SECONDS)
        learned = dict(zip(self._statements, zip(weights, decays, strict=True), strict=True))
        rates = round_values(self.log_base, 0, WEIGHT)
        unwritten = dict.fromkeys(names.actions + names.latent_types)
        for index, rule in enumerate(statements):
            if isinstance(rule, s.Rule) and not rule.body:
                unwritten.pop(rule.head.name, None)
            if isinstance(rule, s.Rule) and not _is_fixed(rule):
                weight, decay = learned.get(index, (rates[names.predicate[rule.head.name]], None))
                statements[index] = replace(rule, weight=weight, decay=decay)
        statements += [s.Rule("add", s.Atom(name), weight=rates[names.predicate[name]]) for name in unwritten]
        return build_model(statements)
