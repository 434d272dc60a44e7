"""The optional fields of a belief: the path ahead, the smoothed grid and each rule's contribution."""

from itertools import chain, takewhile

from agent.mind.filter.engine import Engine
from agent.mind.messages import Belief
from agent.mind.smoothing import smooth_latent_events
from agent.mind.state.event_log import Assertion
from agent.mind.state.history import History
from rules.syntax import nodes as s
from rules.syntax.printer import format_statement


def add_detail(engine: Engine, history: History, belief: Belief) -> None:
    belief.ahead = [forecast.step for forecast in history.forecast_path(belief.t)]
    # An assertion replaces the hypotheses, so no lattice links them to earlier ones.
    entries = takewhile(lambda entry: not isinstance(entry.event, Assertion), reversed(history.log))
    earlier = (entry.lattice for entry in entries if entry.lattice)
    belief.grid = smooth_latent_events(chain([engine.read_lattice()], earlier), engine.names.latent_types)
    contributions = engine.output.contributions[: len(engine.model.statements)]
    belief.rules = {}
    for index in contributions.nonzero()[0].tolist():
        statement = engine.model.statements[index]
        neutral = 1.0 if isinstance(statement, s.Rule) and statement.effect != "add" else 0.0
        belief.rules[format_statement(statement)] = round(float(contributions[index]) + neutral, 6)
