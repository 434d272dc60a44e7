"""The sources of `need` conditions: a learned model where the rule file has one, and otherwise the plans."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from agent.mind.decide.rules import NeedQuery
from agent.mind.filter.engine import Engine
from agent.mind.filter.plan_needs import PlanNeedForecaster
from agent.mind.state.history import History
from agent.mind.state.packing import pack_value, unpack_value
from agent.mind.state.records import StreamState
from rules.errors import UserError
from rules.events import Action, Fact
from rules.unify import UNKNOWN
from rules.world.state import WorldEvent
lazy from agent.mind.needs import Need, NeedForecaster, NeedModel, NeedRecord, NeedState


class NeedForecast(Struct, gc=False):
    args: tuple[str, ...]
    p: float  # that the action begins between the lead time and the horizon
    t: float
    wait_value: float  # the expected utility of deciding later
    p_pending: float  # that it begins before the horizon
    fulfilled_by: tuple[str, ...]  # the arguments of the actions that meet this need
    intention_shares: Mapping[str, float] = frozendict()  # of `p`; empty for a learned need
    learned: Need | None = None


class NeedSources:
    """What all streams of a model share."""

    def __init__(self, engine: Engine, queries: Iterable[NeedQuery]) -> None:
        self.engine = engine
        self.learned: dict[str, NeedForecaster] = {}
        model = engine.model
        for action, statement in model.learned_needs.items():
            if statement.file not in model.weight_files:
                raise UserError(
                    f"{model.source.name}: {statement.file} is not loaded; read the model with load_model"
                )
            need_model = NeedModel.from_bytes(model.weight_files[statement.file])
            fitted = need_model.action, need_model.lead_time, need_model.horizon
            if fitted != (action, statement.lead_time, statement.horizon):
                message = "{} was fitted for {} with lead_time {:g}s within {:g}s; fit again to change these"
                raise model.source.build_error(statement.location, message.format(statement.file, *fitted))
            self.learned[action] = NeedForecaster(need_model, is_learning=not statement.frozen)
        self.planned = {
            query: PlanNeedForecaster(engine, query.action, query.positions, query.lead_time, query.horizon)
            for query in queries
            if query.action not in self.learned
        }


class StreamNeeds:
    __slots__ = ("_sources", "_states")

    def __init__(self, sources: NeedSources, state: StreamState) -> None:
        self._sources = sources
        self._states: dict[str, NeedState] = {}
        for action, forecaster in sources.learned.items():
            packed, time_offset = state.learned_needs.get(action, (None, 0.0))
            if packed is None:
                self._states[action] = forecaster.create_state()
            else:
                self._states[action] = forecaster.import_state(unpack_value(packed, NeedRecord))
                self._states[action].shift_times(time_offset)

    def export_state(self, state: StreamState) -> None:
        for action, need_state in self._states.items():
            state.learned_needs[action] = pack_value(need_state.export_record()), 0.0

    def observe_event(self, t: float, event: WorldEvent) -> None:
        for action, need_state in self._states.items():
            forecaster = self._sources.learned[action]
            if isinstance(event, Action):
                forecaster.observe_action(need_state, event, self._sources.engine.encoder.get_utc_offset(t))
            elif isinstance(event, Fact):
                forecaster.observe_fact(need_state, event)

    def end_episode(self, t: float) -> None:
        for action, need_state in self._states.items():
            self._sources.learned[action].end_episode(
                need_state, t, self._sources.engine.encoder.get_utc_offset(t)
            )

    def clamp_times(self, t: float) -> None:
        for need_state in self._states.values():
            need_state.clamp_times(t)

    def forecast_needs(self, query: NeedQuery, history: History, t: float) -> list[NeedForecast]:
        """Return the candidates, the likeliest first."""
        engine = self._sources.engine
        if forecaster := self._sources.learned.get(query.action):
            padding = (UNKNOWN,) * (len(engine.model.symbols[query.action].types) - 1)
            # Its probabilities and values of waiting were fitted for its own decision times, and hold until the next.
            decision_time = self.find_last_decision_time(query, t)
            utc_offset, waste_cost = (
                engine.encoder.get_utc_offset(decision_time),
                engine.model.settings.waste_cost,
            )
            return [
                NeedForecast(
                    (x.object, *padding),
                    x.p,
                    max(x.needed_at, t),
                    x.wait_value,
                    x.p,
                    (x.kind, *padding),
                    learned=x,
                )
                for x in forecaster.forecast(
                    self._states[query.action], decision_time, utc_offset, waste_cost
                )
            ]
        arity = len(engine.model.symbols[query.action].types)
        needs = []
        for need in self._sources.planned[query].forecast(history.predict_hypotheses(t)):
            args = engine.get_object_names(need.args[:arity], history.objects)
            needs.append(
                NeedForecast(
                    args, need.p, t + need.delay, need.wait_value, need.p_pending, args, need.intention_shares
                )
            )
        return needs

    def find_last_decision_time(self, query: NeedQuery, t: float) -> float:
        forecaster = self._sources.learned.get(query.action)
        return forecaster.find_last_decision_time(self._states[query.action], t) if forecaster else t

    def compute_next_decision_time(self, query: NeedQuery, history: History, t: float) -> float:
        if forecaster := self._sources.learned.get(query.action):
            return forecaster.compute_next_decision_time(self._states[query.action], t)
        belief = history.predict_hypotheses(t)
        # While the person waits, the grid's origin moves with `t`, which would give decisions without end.
        origin = belief.last_action_time if history.skipped_until >= t else belief.grid_origin
        return self._sources.planned[query].compute_next_decision_time(belief, origin, t)

    def explain_need(self, query: NeedQuery, need: NeedForecast) -> str:
        """Return the evidence for `need`, as the end of a sentence."""
        if need.learned:
            return self._sources.learned[query.action].explain_need(self._states[query.action], need.learned)
        shares = sorted(need.intention_shares, key=lambda name: -need.intention_shares[name])
        return f"it is a coming step of {' or '.join(shares[:3])}"
