"""A compiled model with its workspace, which runs the kernel on any stream's arrays."""

import math
import pickle
import struct
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from agent.mind.filter.arrays import FilterArrays
from agent.mind.filter.encoding import EventEncoder
from agent.mind.filter.hypotheses import HypothesisList, HypothesisReader
from agent.mind.filter.objects import ObjectTable
from agent.mind.filter.output import FilterOutput, Lattice
from agent.mind.filter.plans.skips import SkipReader
from agent.mind.kernel import layout
from agent.mind.kernel.entry import run_forecast, run_update
from agent.mind.kernel.jit import specialize_entry_point
from agent.mind.kernel.workspace import Workspace
from rules.compiler.program import compile_model
from rules.compiler.records import allocate_record
from rules.events import format_ground_atom, needs_quotes
from rules.limits import HISTORY
from rules.model import Model
from rules.unify import UNKNOWN
from rules.world.axioms import Axioms
from rules.world.state import World

MIN_PUBLISHED_P = 1e-4  # less likely intentions are omitted from beliefs


@lru_cache(maxsize=256)
def _get_packer(length: int) -> Callable[..., None]:
    return struct.Struct(f"{length}d").pack_into


class Engine:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.program = compile_model(model)
        self.names = self.program.names
        self.encoder = EventEncoder(self.program)
        self.skip_reader = SkipReader(self.program)
        self.axioms = Axioms(model)
        world = World(self.axioms)
        self._initial_world = pickle.dumps((world.stored_facts, world.export_derived_state()))
        self.symbols = [model.symbols[name] for name in self.names.intentions]
        self.min_threshold = min((symbol.threshold for symbol in self.symbols), default=math.inf)
        self.action_arities = [len(model.symbols[name].types) for name in self.names.actions]
        self.intention_arities = [len(symbol.types) for symbol in self.symbols]
        self.max_intention_arity = max(self.intention_arities, default=0)
        # Each template takes `max_intention_arity` objects, and "%.0s" discards the surplus.
        self.intention_templates = [
            format_ground_atom(symbol.name.replace("%", "%%"), ("%s",) * arity)
            + "%.0s" * (self.max_intention_arity - arity)
            for symbol, arity in zip(self.symbols, self.intention_arities, strict=True)
        ]
        self._model_objects = {object_id: name for name, object_id in self.names.objects.items()} | {
            0: UNKNOWN
        }
        self.has_quoted_names = any(map(needs_quotes, self.names.objects))
        self.workspaces = allocate_record(Workspace)
        self.output = FilterOutput.from_workspace(self.workspaces, len(self.names.actions), len(self.symbols))
        self._event_buffer = self.workspaces["request"]["event"][0].data
        self._write_request_bounds()
        tables = self.program.tables[0]
        self._empty_arrays = FilterArrays(
            np.zeros(1, layout.FilterClock.dtype),
            np.zeros(HISTORY + min(2 * len(self.encoder.fluents), 8), layout.FactRow.dtype),
            np.zeros(tables["hypotheses"], layout.DiscreteState.dtype),
            np.zeros((tables["hypotheses"], 1 + tables["width"])),
            np.zeros(tables["n_rows"], layout.PartialMatch.dtype),
        )
        self._shapes = [array.shape for array in self._empty_arrays]
        self._dtypes = [array.dtype for array in self._empty_arrays]

    def _write_request_bounds(self) -> None:
        """Request the times at which an intention's probability crosses a value that the policy compares."""
        request, off_threshold = self.workspaces["request"][0], self.model.settings.release
        # Without arguments, beliefs read `intention_p`, and only the policy reads the posterior rows.
        request["min_posterior"] = MIN_PUBLISHED_P if self.max_intention_arity else off_threshold / 8
        for index, symbol in enumerate(self.symbols):
            request["rising_bounds"][index] = symbol.threshold
            # A falling bound is exclusive, and completion requires p <= 1 - threshold.
            request["falling_bounds"][index] = off_threshold, math.nextafter(1 - symbol.threshold, math.inf)

    @cached_property
    def _run_update(self) -> Callable[..., bool]:
        return specialize_entry_point(
            run_update, self.program.tables, self.workspaces, *self._empty_arrays, 0
        )

    @cached_property
    def _run_forecast(self) -> Callable[..., None]:
        return specialize_entry_point(run_forecast, self.program.tables, self.workspaces, False)

    @cached_property
    def _hypothesis_reader(self) -> HypothesisReader:
        return HypothesisReader(self.program.tables[0], self.workspaces)

    def warm_up(self) -> None:
        """Load or compile the kernel now, instead of at the first event."""
        self.update(
            self.create_arrays(), self.encoder.encode_event(0.0, None, {}, ObjectTable(self.names)), 0
        )
        self.forecast()

    def create_arrays(self) -> FilterArrays:
        return FilterArrays(*map(np.zeros, self._shapes, self._dtypes))

    def decode_arrays(self, data: list[bytes]) -> FilterArrays:
        clock, facts, states, values, rows = map(np.frombuffer, map(bytearray, data), self._dtypes)
        return FilterArrays(clock, facts, states, values.reshape(len(states), -1), rows)

    def create_world(self) -> World:
        """Return a world with the initial facts. Copying a template is several times faster than indexing them."""
        return World.import_state(self.axioms, *pickle.loads(self._initial_world))

    def write_event(self, event: list[float]) -> None:
        _get_packer(len(event))(self._event_buffer, 0, *event)

    def update(self, arrays: FilterArrays, event: list[float], flags: int) -> bool:
        """Filter `event`, and with COMMIT write `arrays`. Return False if they need more fluent capacity."""
        _get_packer(len(event))(self._event_buffer, 0, *event)  # `write_event`, inlined for speed
        clock, facts, states, values, rows = arrays
        return self._run_update(
            self.program.tables, self.workspaces, clock, facts, states, values, rows, flags
        )

    def forecast(self) -> FilterOutput:
        """Complete the output with the next action's forecast. Call this once after each `update`."""
        self._run_forecast(self.program.tables, self.workspaces, False)
        return self.output

    def forecast_path(self, arrays: FilterArrays, event: list[float], flags: int) -> None:
        """Write the likeliest path after `event` to `output.path`. The belief and forecast stay valid."""
        self.update(arrays, event, flags | layout.KEEP_OUTPUT)
        self._run_forecast(self.program.tables, self.workspaces, True)

    def predict_hypotheses(self, arrays: FilterArrays, event: list[float], flags: int) -> HypothesisList:
        """Return the hypotheses after `event`. The belief and forecast stay valid."""
        self.update(arrays, event, flags | layout.KEEP_OUTPUT)
        return self._hypothesis_reader.read_hypotheses()

    def read_lattice(self) -> Lattice:
        """Return a copy of the lattice of the latest `update` with DETAIL."""
        lattice = self.workspaces["lattice"][0]
        return Lattice(
            lattice["links"][: lattice["n_links"]].copy(),
            lattice["layers"][: lattice["n_layers"]].tolist(),
            lattice["final_weights"][: lattice["n_final_weights"]].copy(),
        )

    def list_rival_intentions(self, name: str) -> list[str]:
        """Return the intentions that cannot be active beside `name`."""
        tables, names = self.program.tables[0], self.names.intentions
        excludes = tables["latent_types"]["excludes"][names.index(name)]
        return [other for index, other in enumerate(names) if excludes[index] or tables["max_active"] == 1]

    def get_object_names(self, object_ids: Sequence[int], objects: ObjectTable) -> tuple[str, ...]:
        names, model_names = objects.names, self._model_objects
        return tuple([names[x] if x in names else model_names.get(x, UNKNOWN) for x in object_ids])

    def iter_object_names(self, object_ids: Sequence[int], objects: ObjectTable) -> Iterator[Any]:
        return map(objects.names.get, object_ids, map(self._model_objects.get, object_ids))
