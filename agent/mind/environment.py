"""What all streams of a tracker share."""

from agent.mind.decide.assists import get_robot_timeout
from agent.mind.decide.needs import NeedSources
from agent.mind.decide.offers import MAX_RESTART_DELAY
from agent.mind.decide.policy import INACTIVITY_FACTOR, Policy
from agent.mind.decide.reasons import ReasonIndex
from agent.mind.decide.requests import RequestInterpreter
from agent.mind.decide.timing import FactTimer
from agent.mind.filter.engine import Engine
from agent.mind.state.cache import StreamCache
from agent.mind.state.carryover import TimerLimits
from agent.mind.state.records import StreamState
from rules.syntax import nodes as s
from rules.world.signals import SignalRules


class StreamEnvironment:
    def __init__(self, engine: Engine, detail: bool) -> None:
        model = engine.model
        self.engine = engine
        self.detail = detail
        self.policy = Policy(engine)
        self.reasons = ReasonIndex(model)
        rules = self.policy.rules
        self.need_queries = list(dict.fromkeys(rule.need for rule in rules if rule.need))
        self.need_sources = NeedSources(engine, self.need_queries)
        timed_terms = [term for rule in rules for term in rule.timed_terms]
        self.fact_timer = FactTimer(timed_terms, model.settings.threshold)
        self.has_time_of_day = any(term.minutes for term in timed_terms)
        # Rules without an intention, other than those that wait for a request.
        self.has_standalone_rules = any(rule.intention is None and rule.request is None for rule in rules)
        self.requests = RequestInterpreter(model, model.learned_request) if model.learned_request else None
        # Whether the policy must run even if no intention is active or likely.
        self.decides_always = self.has_standalone_rules or bool(self.need_queries)
        shared = engine.axioms.shared
        from_shared = shared.union(
            name for name, names in model.fluent_dependencies.items() if names & shared
        )
        self.is_filter_reading_shared = not from_shared.isdisjoint(engine.encoder.fluents)
        # Whether even a stream with no active intention must take each change to a shared fluent at once.
        self.needs_shared_updates = self.has_standalone_rules or bool(from_shared & self.fact_timer.fluents)
        self.signal_rules = SignalRules(model.get_statements(s.SignalFluent))
        self.max_inactivity = INACTIVITY_FACTOR * max(
            (symbol.lasts for symbol in engine.symbols), default=0.0
        )
        self.timer_limits = TimerLimits(
            max([0.0, *(rule.cooldown for rule in rules), *(symbol.lasts for symbol in engine.symbols)]),
            max(get_robot_timeout(rule, None) for rule in (None, *rules)),
            max([MAX_RESTART_DELAY, *(query.horizon for query in self.need_queries)]),
        )
        self.cache = StreamCache(is_bounded=not detail)
        self.unknown_guards: dict[str, list[str]] = {}
        self.paused_streams: set[str] = set()
        self.is_finishing = False  # no event follows, so a daily assist must not recur

    def set_paused(self, stream: str, is_paused: bool) -> None:
        if is_paused:
            self.paused_streams.add(stream)
        else:
            self.paused_streams.discard(stream)

    def report_unknown_guards(self, stream: str, state: StreamState) -> None:
        if state.unknown_facts:
            self.unknown_guards[stream] = sorted({name for name, _ in state.unknown_facts})
        else:
            self.unknown_guards.pop(stream, None)
