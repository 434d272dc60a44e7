"""Compilation of a whole model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rules import limits
from rules.compiler import tables as t
from rules.compiler.bodies import BodyWriter, NumberedRule
from rules.compiler.excitation import write_excitation_rules
from rules.compiler.intentions import write_latent_types
from rules.compiler.records import allocate_record
from rules.compiler.symbols import SymbolTable, Tables
from rules.compiler.time_grid import write_cells
from rules.events import get_object_kind
from rules.model import Model
from rules.syntax import nodes as s


@dataclass(frozen=True)
class Program:
    model: Model
    names: SymbolTable
    tables: NDArray[Any]  # one record of ModelTables


def compile_model(model: Model) -> Program:
    """Raise RuleError if the model exceeds a limit or cannot be matched."""
    names, array = SymbolTable(model), allocate_record(t.ModelTables)
    tables = array[0]
    _write_symbols(names, tables)
    write_latent_types(names, tables)
    _write_rules(names, tables)
    write_cells(names, tables)
    _write_settings(names, tables)
    return Program(model, names, array)


def _write_symbols(names: SymbolTable, tables: Tables) -> None:
    for name in names.actions + names.latent_types:
        tables["base"][names.predicate[name]] = names.model.get_default_base_rate(name)
    for index, name in enumerate(names.actions):
        types = [names.types.index(slot) for slot in names.model.symbols[name].types]
        tables["arity"][index] = len(types)
        tables["types"][index, : len(types)] = types
    for slot, name in names.typed_constants:
        tables["known"][names.types.index(slot), names.objects[get_object_kind(name)]] = True
    tables["n_known"][: len(names.types)] = tables["known"][: len(names.types)].sum(axis=1)
    for index, minutes in enumerate(names.times):
        tables["times_of_day"][index] = [60.0 * minute for minute in minutes]


def _write_rules(names: SymbolTable, tables: Tables) -> None:
    model = names.model
    excitation: list[NumberedRule] = []
    conditional: list[NumberedRule] = []
    for index, rule in enumerate(model.statements):
        if not isinstance(rule, s.Rule):
            continue
        if rule.effect == "add" and not rule.body and all(arg == s.ANY for arg in rule.head.args):
            tables["base"][names.predicate[rule.head.name]] = model.get_weight(rule)
        elif rule.body and rule.body[0].kind == "done":
            latent = tables["latent_types"][names.get_latent_type(rule.head)]
            other = names.get_latent_type(rule.body[0].atoms[0])
            factors = latent["after_done"]
            factors[other] = min(factors[other] * model.get_weight(rule), limits.WEIGHT)
            used = np.flatnonzero(factors != 1)
            latent["first_done"], latent["end_done"] = (used[0], used[-1] + 1) if len(used) else (0, 0)
        else:
            (excitation if model.is_counted(rule) else conditional).append((index, rule))
    writer = BodyWriter(names)
    writer.add_grouped_rules(conditional, tables)
    write_excitation_rules(names, excitation, writer, tables)
    writer.write_tables(tables)


def _write_settings(names: SymbolTable, tables: Tables) -> None:
    settings, noise = names.model.settings, names.model.noise
    max_active = min(int(settings.focus), len(names.intentions))
    has_calibration_rules = any(rule.effect == "hint" for rule in names.model.get_statements(s.Rule))
    calibration_weight = settings.hints if has_calibration_rules else 0.0
    calibrated = settings.trust < 1 or calibration_weight > 0
    mean_gap = 1 / max(tables["base"][: len(names.actions)].sum(), 1e-9)
    has_other_transitions = (
        noise.drop > 0 or tables["n_excitation_rules"] > 0 or len(names.latent_types) > len(names.intentions)
    )
    width = tables["n_latent_rows"] + len(names.intentions) + 2 * max_active + int(calibrated)
    values = {
        "n_actions": len(names.actions),
        "n_intentions": len(names.intentions),
        "n_latent_types": len(names.latent_types),
        "n_kinds": names.n_kinds,
        "n_types": len(names.types),
        "n_times": len(names.times),
        "n_predicates": names.idle + 1 + len(names.times),
        "n_statements": len(names.model.statements),
        "idle": names.idle,
        "max_active": max_active,
        "hypotheses": settings.hypotheses,
        "width": width + (limits.SKIP_DEPTH if tables["has_skip_edges"] else 0),
        "lead_in": 0.0 if settings.pace else min(mean_gap, 8 * tables["widest_cell"], 16 * settings.grid),
        "resolution": settings.resolution,
        "base_action_rate": settings.pace,
        "inverse_temperature": settings.trust,
        "calibration_weight": calibration_weight,
        "has_exclusions": bool(names.model.get_statements(s.Exclusive)),
        "calibrated": calibrated,
        "terminations_only": settings.pace > 0 and max_active <= 1 and not has_other_transitions,
        "drop": noise.drop,
        "confuse": noise.confuse,
        "false_alarms": noise.false,
    }
    for name, value in values.items():
        tables[name] = value
