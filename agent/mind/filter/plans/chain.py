"""One intention's plan as a semi-Markov chain: which action comes next at each node, and when.

Later facts are unknown, so only the rules that hold throughout the intention enter the rates.
"""

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agent.mind.filter.plans.first_passage import TRANSITION, ChainArrays
from rules.compiler.program import Program
from rules.compiler.tables import NONE
from rules.events import MAX_ARGS
from rules.syntax import nodes as s


class PlanChain:
    """Nodes are numbered from the plan's first. One more, `idle_node`, precedes the intention's onset."""

    def __init__(self, program: Program, intention: int) -> None:
        self._program = program
        self._tables = tables = program.tables[0]
        self._intention = intention
        self._latent = latent = tables["latent_types"][intention]
        self.name = program.names.intentions[intention]
        self.first_node = int(latent["start_node"])
        self._added_rates, self._factors = self._read_constant_rules()
        multipliers, piece_ends = self._group_tempos()
        transitions: list[tuple[Any, ...]] = []
        action_rates: list[float] = []
        node_count = 1
        while (node := len(action_rates)) < node_count:
            rate, outgoing = self._list_transitions(node)
            action_rates.append(tables["base_action_rate"] or rate)
            transitions += outgoing
            node_count = max([node_count, *(target + 1 for _, target, *_ in outgoing)])
        self.idle_node, self.idle_tempo = node_count, len(multipliers) - 1
        transitions.append((self.idle_node, 0, self.tempos[-1], NONE, 1.0, 1.0))
        self.onset_rate = self._get_onset_rate()
        termination_rate = latent["termination_rate"] + self._sum_rival_onsets(is_idle=False)
        table = np.array(transitions, TRANSITION)
        self.arrays = ChainArrays(
            table,
            np.searchsorted(table["source"], np.arange(node_count + 2)),
            np.array([*action_rates, self.onset_rate], float),
            np.array([termination_rate] * node_count + [self._sum_rival_onsets(is_idle=True)]),
            multipliers,
            piece_ends,
        )

    def _group_tempos(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Set each action's index in the distinct tempos. Return those, then a constant one, and the pieces."""
        tables, cell_count = self._tables, self._tables["n_cells"]
        by_action = tables["multiplier_after"][: tables["n_actions"] + 1, :cell_count]
        distinct, tempos = np.unique(by_action, axis=0, return_inverse=True)
        self.tempos: list[int] = tempos.tolist()
        multipliers = np.vstack([distinct * self._latent["multiplier"][:cell_count], np.ones(cell_count)])
        is_end = np.append(np.diff(multipliers).any(axis=0), True)
        return np.ascontiguousarray(multipliers[:, is_end]), tables["cell_end"][:cell_count][is_end]

    def _read_constant_rules(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return each action's rate outside the plan, and the factor on all of its rates."""
        model, names = self._program.model, self._program.names
        rates, factors = self._tables["base"][: len(names.actions)].copy(), np.ones(len(names.actions))
        for rule in model.get_statements(s.Rule):
            if rule.effect not in ("add", "multiply") or not all(map(self._holds_throughout, rule.body)):
                continue
            action, is_whole_head = names.predicate[rule.head.name], set(rule.head.args) <= {s.ANY}
            if action >= len(names.actions):
                continue
            if rule.effect == "multiply" and is_whole_head:
                factors[action] *= model.get_weight(rule)
            elif rule.effect == "add" and (rule.body or not is_whole_head):
                rates[action] += model.get_weight(rule)
        return rates, factors

    def _holds_throughout(self, term: s.Term) -> bool:
        if term.kind == "idle":
            return term.negated
        if term.kind != "during" or term.negated or len(term.atoms) > 1:
            return False
        return term.atoms[0].name == self.name and not any(isinstance(x, str) for x in term.atoms[0].args)

    def _get_continuation_p(self, action: int, args: list[int]) -> float:
        """Return the probability that no `completes` rule ends the intention at this action."""
        index = self._latent["completion"][action]
        if index == NONE:
            return 1.0
        link = self._tables["links"][index]
        is_match = all(x <= 0 or x == arg for x, arg in zip(link["args"].tolist(), args, strict=True))
        return 1 - float(link["p"]) if is_match else 1.0

    def _list_transitions(self, node: int) -> tuple[float, list[tuple[Any, ...]]]:
        """Return the total rate of actions at `node`, and its transitions. A final node has none."""
        first, end, _ = self._tables["nodes"][self.first_node + node].item()
        rates: dict[tuple[int, int, int, float], float] = defaultdict(float)
        for index in range(first, end):
            edge = self._tables["edges"][index]
            action, target = int(edge["action"]), int(edge["target"]) - self.first_node
            key = target, self.tempos[action], index, self._get_continuation_p(action, edge["args"].tolist())
            rates[key] = self._latent["plan_rate"] * edge["fraction"] * self._factors[action]
        for action, rate in enumerate(self._added_rates * self._factors) if first < end else ():
            rates[node, self.tempos[action], NONE, self._get_continuation_p(action, [0] * MAX_ARGS)] += rate
        total = sum(rates.values()) + 1e-100
        return total, [(node, *key[:3], rate / total, key[3]) for key, rate in rates.items()]

    def _get_onset_rate(self) -> float:
        """Return the rate of onsets while idle, if the model states a constant one. A default rate counts as 0."""
        model = self._program.model
        rules = [rule for rule in model.get_statements(s.Rule) if rule.head.name == self.name]
        constant = [
            rule
            for rule in rules
            if rule.effect == "add" and all(term.kind == "idle" and not term.negated for term in rule.body)
        ]
        if model.settings.pace or not constant or any(rule.effect == "multiply" for rule in rules):
            return 0.0
        base_rate = self._tables["base"][self._program.names.predicate[self.name]]
        return float(base_rate) + sum(model.get_weight(rule) for rule in constant if rule.body)

    def _sum_rival_onsets(self, is_idle: bool) -> float:
        """Return the base rate of the intentions that replace this one or, if `is_idle`, keep it from starting."""
        tables, count = self._tables, self._tables["n_intentions"]
        is_rival = tables["latent_types"]["excludes"][:count, self._intention] > 0
        if is_idle:
            is_rival = ~is_rival & (tables["max_active"] == 1)
        is_rival[self._intention] = False
        base_rates = tables["base"][self._program.names.first_latent :][:count]
        return 0.0 if tables["base_action_rate"] else float(base_rates[is_rival].sum())
