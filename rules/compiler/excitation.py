"""Compiles excitation rules. Each gets rows for its partial matches, and rules with latent terms come first."""

import math
from itertools import accumulate

import numpy as np

from rules import limits
from rules.compiler.bodies import BodyWriter, NumberedRule, build_scope, build_variable_mask
from rules.compiler.symbols import Scope, SymbolTable, Tables
from rules.matching import Pattern, build_pattern
from rules.model import DEFAULT_DECAY
from rules.syntax import nodes as s

# Rules with variables or time limits keep this many partial matches, and evict the smallest.
KEYED_ROWS = 256
KEYED_LATENT_ROWS = 40


def write_excitation_rules(
    names: SymbolTable, rules: list[NumberedRule], writer: BodyWriter, tables: Tables
) -> None:
    model = names.model
    names.check_limit(len(rules), limits.EXCITATION_RULES, "counted rules")
    patterns = {number: build_pattern(model, rule) for number, rule in rules}
    latent = {
        n for n, pattern in patterns.items() if any(model.get_sort(a) != "action" for a in pattern.terms)
    }
    mentions: list[list[int]] = [[] for _ in range(names.first_latent + len(names.latent_types))]
    row_count = 0
    hard = {number for number in latent if not patterns[number].kernels}
    ordered = sorted(rules, key=lambda pair: (pair[0] not in latent, pair[0] not in hard))
    for index, (number, rule) in enumerate(ordered):
        pattern, scope, record = patterns[number], build_scope(rule.body), tables["excitation_rules"][index]
        _check_matchable_pattern(names, rule, pattern)
        # An onset has no arguments yet, so a term such as want(X) is also the condition `during want(X)`.
        during_terms = [
            s.Term("during", (a,)) for a in pattern.terms if model.get_sort(a) == "intention" and any(a.args)
        ]
        conditions = (*(term for term in rule.body if not model.is_event(term)), *during_terms)
        exported = build_variable_mask(
            [rule.head, *(atom for term in conditions for atom in term.atoms)], scope
        )
        record["rule"] = len(writer.rules)
        record["body"] = writer.add_body(conditions, scope, [(number, rule)])
        record["decay"] = rule.decay or DEFAULT_DECAY
        _write_pattern(names, pattern, scope, exported, record)
        size = len(pattern.list_partial_matches())
        if record["keep_times"].any() or record["keep_variables"].any():
            size = max(size, KEYED_LATENT_ROWS if number in latent else KEYED_ROWS)
        record["first_row"], record["end_row"] = row_count, row_count + size
        row_count += size
        names.check_limit(
            row_count,
            limits.LATENT_ROWS if number in latent else limits.ROWS,
            "partial matches",
            rule.location,
        )
        tables["row_rule"][row_count - size : row_count] = index
        tables["n_latent_rows"] += size if number in latent else 0
        tables["n_hard_latent_rows"] += size if number in hard else 0
        for name in {atom.name for atom in pattern.terms}:
            mentions[names.predicate[name]].append(index)
    flat = [index for indices in mentions for index in indices]
    tables["mentions"][: len(flat)] = flat
    tables["first_mention"][: len(mentions) + 1] = [0, *accumulate(map(len, mentions))]
    tables["n_excitation_rules"], tables["n_rows"] = len(rules), row_count


def _check_matchable_pattern(names: SymbolTable, rule: s.Rule, pattern: Pattern) -> None:
    names.check_limit(len(pattern.terms), limits.TERMS, "events in one rule", rule.location)
    names.check_limit(len(pattern.kernels), limits.KERNELS, "soft pairs of events in one rule", rule.location)
    if len(pattern.terms) < 2 and any(term.kind == "within" for term in rule.body):
        raise names.model.source.build_error(
            rule.location, "`within` spans two events or more; for one, use `earlier`"
        )
    if not pattern.can_match:
        raise names.model.source.build_error(rule.location, "these events cannot all come before one another")


def _write_pattern(names: SymbolTable, pattern: Pattern, scope: Scope, exported: int, record: Tables) -> None:
    record["n_terms"] = len(pattern.terms)
    record["span"] = math.inf
    for position, atom in enumerate(pattern.terms):
        record["predicate"][position] = names.predicate[atom.name]
        record["args"][position] = (
            names.encode_args(atom, scope) if names.model.get_sort(atom) == "action" else 0
        )
        record["needs"][position] = pattern.get_prerequisite_mask(position)
    for (i, j), span in pattern.spans.items():
        record["span"][i, j] = record["span"][j, i] = span
    if pattern.kernels:
        _write_kernels(pattern, record)
    timed = [*pattern.spans, *((kernel.first, kernel.second) for kernel in pattern.kernels)]
    for mask in pattern.list_partial_matches():
        matched = [atom for i, atom in enumerate(pattern.terms) if mask >> i & 1]
        unmatched = [atom for i, atom in enumerate(pattern.terms) if not mask >> i & 1]
        needed = exported | build_variable_mask(unmatched, scope)
        record["keep_variables"][mask] = build_variable_mask(matched, scope) & needed
        half_matched = [pair for pair in timed if (mask >> pair[0] & 1) != (mask >> pair[1] & 1)]
        record["keep_times"][mask] = sum({1 << i for pair in half_matched for i in pair}) & mask


def _write_kernels(pattern: Pattern, record: Tables) -> None:
    span, reach = record["span"], record["reach"]
    record["n_kernels"] = len(pattern.kernels)
    reach[:] = np.where(span < math.inf, span, 0.0).max(axis=1)
    for number, kernel in enumerate(pattern.kernels):
        record["kernels"][number] = kernel
        for term, later_term in (kernel[:2], kernel[1::-1]):
            reach[term] = max(reach[term], kernel.reach)
            if term == kernel.second or not kernel.ordered:
                span[term, later_term] = min(span[term, later_term], kernel.reach)
