"""`need` conditions on written plans: the probability of each ground step, summed over the hypotheses."""

import math
from bisect import bisect_right
from collections import defaultdict
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from agent.mind.filter.engine import Engine
from agent.mind.filter.hypotheses import HypothesisList, Slot
from agent.mind.filter.plans.chain import PlanChain
from agent.mind.filter.plans.first_passage import IN_WINDOW, PENDING, integrate_hazard, solve_first_passage
from agent.mind.filter.plans.patterns import ObjectIds, resolve_step
from agent.mind.filter.utility import compute_utility
from rules.compiler.tables import NONE
from rules.events import MAX_ARGS

_LEAD_POINTS = 24
_WINDOW_POINTS = 48
_GRID_EXPONENT = 2.5  # the window's first cells are the narrowest
_MIN_P = 0.005  # of a need, and of a slot's need
_MIN_OUTCOME_P = 1e-3
# Deferring must avoid at least this probability of a wasted assist.
_MIN_DEFERRAL_GAIN = 0.05
# Decision times between events grow by this ratio, up to this multiple of `lasts`, while a plan is this likely.
_DECISION_RATIO = 1.5
_MAX_INACTIVITY_FACTOR = 3.0
_MIN_ACTIVE_P = 0.05
_CACHE_SIZE = 4096

type _Observation = tuple[int, ObjectIds] | None  # a ground plan step, or any action outside the plans


class PlanNeed(NamedTuple):
    args: ObjectIds
    p: float
    delay: float  # the median, in seconds from now
    wait_value: float
    p_pending: float
    intention_shares: dict[str, float]


class _SlotForecast(NamedTuple):
    """One active intention's needs, and the ways in which its next action can leave it."""

    values: dict[ObjectIds, list[float]]  # see `first_passage` for the columns
    action_rate: float
    outcomes: list[tuple[_Observation, float, Slot | None, int]]  # with its probability, successor and tempo


class PlanNeedForecaster:
    """Forecasts the steps of `action`. Those that differ only outside the argument `positions` are one need."""

    def __init__(
        self, engine: Engine, action: str, positions: tuple[int, ...], lead_time: float, horizon: float
    ) -> None:
        self._engine = engine
        self._action = engine.names.predicate[action]
        self._positions = positions
        self._lead_time = lead_time
        self._edges = engine.program.tables[0]["edges"]
        start_nodes = engine.program.tables[0]["latent_types"]["start_node"][: len(engine.symbols)]
        chains = {int(x): PlanChain(engine.program, int(x)) for x in np.flatnonzero(start_nodes != NONE)}
        self._chains = {index: chain for index, chain in chains.items() if self._list_steps(chain)}
        self._steps = {index: self._list_steps(chain) for index, chain in self._chains.items()}
        self._onsets = self._list_onsets(chains)
        self._has_tempo = any(len(chain.arrays.piece_ends) > 1 for chain in self._chains.values())
        lead = np.linspace(0, lead_time, _LEAD_POINTS if lead_time else 0)
        window = lead_time + (horizon - lead_time) * np.linspace(0, 1, _WINDOW_POINTS) ** _GRID_EXPONENT
        self._grid, self._window_start = np.concatenate([lead, window]), len(lead)
        self._decision_ages = self._list_decision_ages(horizon)
        self._solve_chain = lru_cache(_CACHE_SIZE)(self._solve_chain)  # type: ignore[method-assign]
        self._get_tables = lru_cache(_CACHE_SIZE)(self._get_tables)  # type: ignore[method-assign]
        self._forecast_slot = lru_cache(_CACHE_SIZE)(self._forecast_slot)  # type: ignore[method-assign]
        for index, chain in self._chains.items():  # fill the tables now, instead of at the first event
            self._forecast_slot(Slot(index, chain.first_node, (0,) * MAX_ARGS), 0, 0.0)

    def forecast(self, belief: HypothesisList) -> list[PlanNeed]:
        """Return the needs, the likeliest first."""
        age = belief.tempo_age if self._has_tempo else 0.0
        totals: dict[ObjectIds, list[float]] = defaultdict(lambda: [0.0] * 4)
        by_intention: dict[ObjectIds, dict[int, list[float]]] = defaultdict(dict)
        forecasts: list[tuple[float, list[_SlotForecast]]] = []
        hypotheses = [(slots, weight, False) for slots, weight in belief.weights.items() if slots]
        if idle_weight := belief.weights.get(()):
            hypotheses += [(slots, idle_weight * share, True) for slots, share in self._onsets]
        for slots, weight, is_idle in hypotheses:
            slot_forecasts = []
            earlier: dict[ObjectIds, tuple[float, float]] = {}
            for slot in slots:
                if chain := self._chains.get(slot.intention):
                    tempo = chain.idle_tempo if is_idle else chain.tempos[belief.last_action]
                    slot_forecasts.append(self._forecast_slot(slot, tempo, age))
                    for args, (p, delay, squared_delay, pending) in slot_forecasts[-1].values.items():
                        # Concurrent intentions are independent, so each adds what the earlier ones have left.
                        missed, missed_pending = earlier.get(args, (1.0, 1.0))
                        earlier[args] = missed * (1 - p), missed_pending * (1 - pending)
                        total, own = totals[args], by_intention[args].setdefault(slot.intention, [0.0, 0.0])
                        total[0] += weight * missed * p
                        total[1] += weight * missed * delay
                        total[2] += weight * missed * squared_delay
                        total[3] += weight * missed_pending * pending
                        own[0] += weight * p
                        own[1] += weight * pending
            forecasts.append((weight, slot_forecasts))
        waste_cost = self._engine.model.settings.waste_cost
        needs = []
        for args, (p, delay, squared_delay, pending) in totals.items():
            if pending >= _MIN_P:
                # A need that is mostly too close to be served is shared out by its pending probability.
                column, total_p = (0, p) if p > pending / 4 else (1, pending)
                shares = {
                    self._chains[x].name: own[column] / total_p for x, own in by_intention[args].items()
                }
                is_useful = compute_utility(p, pending, waste_cost) > 0
                wait_value = self._compute_wait_value(forecasts, args, waste_cost) if is_useful else 0.0
                median = self._lead_time + _estimate_median(p, delay, squared_delay)
                needs.append(PlanNeed(args, min(p, 1.0), median, wait_value, min(pending, 1.0), shares))
        return sorted(needs, key=lambda need: -need.p)

    def compute_next_decision_time(self, belief: HypothesisList, origin: float, t: float) -> float:
        """Return the first decision time after `t` for inactivity since `origin`; infinity if none is due."""
        active_p = sum(
            weight
            for slots, weight in belief.weights.items()
            if any(x.intention in self._chains for x in slots)
        )
        index = bisect_right(self._decision_ages, t - origin + 1e-3)
        if active_p < _MIN_ACTIVE_P or index == len(self._decision_ages):
            return math.inf
        return origin + self._decision_ages[index]

    def _list_onsets(self, chains: dict[int, PlanChain]) -> list[tuple[tuple[Slot, ...], float]]:
        """Return the sets of plans that an idle person may begin, each with its probability.

        Plans that exclude one another compete, in proportion to their onset rates. The others may all begin.
        """
        rates = {chain.name: chain.onset_rate for chain in chains.values() if chain.onset_rate}
        slots = {
            chain.name: Slot(index, chain.first_node + chain.idle_node, (0,) * MAX_ARGS)
            for index, chain in chains.items()
            if chain.onset_rate
        }
        shares: dict[tuple[Slot, ...], float] = defaultdict(float)
        for first, rate in rates.items():
            names = [first]
            for name in rates:
                if name not in names and set(names).isdisjoint(self._engine.list_rival_intentions(name)):
                    names.append(name)
            shares[tuple(slot for name, slot in slots.items() if name in names)] += rate / sum(rates.values())
        return list(shares.items())

    def _list_steps(self, chain: PlanChain) -> dict[ObjectIds, list[int]]:
        """Return, by argument pattern, the indices of the transitions that perform the action."""
        edges = chain.arrays.transitions["edge"]
        indices = np.flatnonzero((edges != NONE) & (self._edges["action"][edges] == self._action))
        steps: dict[ObjectIds, list[int]] = defaultdict(list)
        for index, pattern in zip(
            indices.tolist(), self._edges["args"][edges[indices]].tolist(), strict=True
        ):
            steps[tuple(pattern)].append(index)
        return steps

    def _list_decision_ages(self, horizon: float) -> list[float]:
        """Return a geometric series, and the ages at which each edge of a tempo crosses the window."""
        if not self._chains:
            return []
        width = horizon - self._lead_time
        max_age = _MAX_INACTIVITY_FACTOR * max(self._engine.symbols[index].lasts for index in self._chains)
        max_rate = max(chain.arrays.action_rates.max() for chain in self._chains.values())
        ages = [max(self._engine.model.settings.grid, min(width / 4, 1 / float(max_rate)))]
        while ages[-1] < max_age:
            ages.append(ages[-1] * _DECISION_RATIO)
        for chain in self._chains.values():
            for end in chain.arrays.piece_ends[:-1].tolist():
                ages += [end - self._lead_time - width * fraction for fraction in (0.75, 0.5, 0.25, 0.0)]
        return sorted({age for age in ages if age > 0})

    def _project_args(self, args: ObjectIds) -> ObjectIds:
        return tuple([arg if position in self._positions else 0 for position, arg in enumerate(args)])

    def _solve_chain(self, intention: int, targets: tuple[int, ...]) -> NDArray[Any]:
        arrays = self._chains[intention].arrays
        is_target = np.zeros(len(arrays.transitions), bool)
        is_target[list(targets)] = True
        values: NDArray[Any] = solve_first_passage(arrays, is_target, self._grid, self._window_start)
        return values

    def _get_tables(self, intention: int, bound: ObjectIds) -> dict[ObjectIds, NDArray[Any]]:
        """Return the first-passage values of each step whose named arguments are known."""
        targets: dict[ObjectIds, list[int]] = defaultdict(list)
        for pattern, indices in self._steps[intention].items():
            args = self._project_args(resolve_step(pattern, bound))
            if all(args[position] for position in self._positions):
                targets[args] += indices
        return {args: self._solve_chain(intention, tuple(indices)) for args, indices in targets.items()}

    def _forecast_slot(self, slot: Slot, tempo: int, age: float) -> _SlotForecast:
        chain = self._chains[slot.intention]
        arrays, node = chain.arrays, slot.position - chain.first_node
        action_rate = float(arrays.action_rates[node])
        weights = integrate_hazard(
            self._grid,
            age,
            arrays.piece_ends,
            arrays.multipliers[tempo],
            action_rate,
            arrays.termination_rates[node],
        )
        values = {}
        for args, table in self._get_tables(slot.intention, slot.bound).items():
            value = (weights @ table[node]).tolist()
            if value[PENDING] >= _MIN_P:
                values[args] = value
        # An onset is not observed, so the next action of an idle person is the plan's first.
        source, action_p = (0 if node == chain.idle_node else node), float(weights.sum())
        first, end = arrays.first_transitions[source : source + 2]
        outcomes: list[tuple[_Observation, float, Slot | None, int]] = []
        for _, target, next_tempo, edge, p, continuation_p in arrays.transitions[first:end].tolist():
            observation = None
            if edge != NONE:
                step = self._edges[edge]
                observation = int(step["action"]), resolve_step(step["args"].tolist(), slot.bound)
            successor = slot._replace(position=chain.first_node + target)
            outcomes.append((observation, action_p * p * continuation_p, successor, next_tempo))
            outcomes.append((observation, action_p * p * (1 - continuation_p), None, next_tempo))
        return _SlotForecast(values, action_rate, [x for x in outcomes if x[1] >= _MIN_OUTCOME_P])

    def _compute_wait_value(
        self, forecasts: list[tuple[float, list[_SlotForecast]]], args: ObjectIds, waste_cost: float
    ) -> float:
        """Return the expected utility of deciding after the next action, less the minimum gain of deferring."""
        utilities: dict[_Observation, float] = defaultdict(float)  # each times the observation's probability
        for weight, slots in forecasts:
            total_rate = sum(slot.action_rate for slot in slots)
            for slot in slots:
                others = [_get_need_p(other, args) for other in slots if other is not slot]
                missed = math.prod(1 - other_p for other_p, _ in others)
                missed_pending = math.prod(1 - other_pending for _, other_pending in others)
                slot_weight = weight * slot.action_rate / total_rate
                for observation, p, successor, tempo in slot.outcomes:
                    next_p = next_pending = 0.0
                    if successor:
                        next_p, next_pending = _get_need_p(self._forecast_slot(successor, tempo, 0.0), args)
                    utility = compute_utility(
                        1 - missed * (1 - next_p), 1 - missed_pending * (1 - next_pending), waste_cost
                    )
                    utilities[observation] += slot_weight * p * utility
        value = sum(
            utility
            for observation, utility in utilities.items()
            if utility > 0
            and not (
                observation and (observation[0], self._project_args(observation[1])) == (self._action, args)
            )
        )
        return max(value - _MIN_DEFERRAL_GAIN * (1 + waste_cost), 0.0)


def _get_need_p(forecast: _SlotForecast, args: ObjectIds) -> tuple[float, float]:
    """Return the probability of the need in the window, and before the horizon."""
    return (value[IN_WINDOW], value[PENDING]) if (value := forecast.values.get(args)) else (0.0, 0.0)


def _estimate_median(p: float, delay: float, squared_delay: float) -> float:
    """Return the median of a gamma distribution with these moments, each times `p` (Wilson and Hilferty)."""
    if not delay > 1e-12:
        return 0.0
    squared_variation = min(max(squared_delay * p / delay**2 - 1, 0.0), 4.0)
    return delay / p * (1 - squared_variation / 9) ** 3
