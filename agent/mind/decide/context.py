"""What the policy may read of one stream at one time."""

from msgspec import Struct

from agent.mind.decide.needs import NeedForecast, StreamNeeds
from agent.mind.decide.resources import ResourcePool
from agent.mind.decide.rules import NeedQuery
from agent.mind.filter.beliefs import StepForecast
from agent.mind.filter.engine import Engine
from agent.mind.state.history import History
from agent.mind.state.records import StreamState


class DecisionContext(Struct, gc=False):
    """Forecasts are expensive, so each is computed on first use."""

    t: float
    engine: Engine
    history: History
    state: StreamState
    resources: ResourcePool
    needs: StreamNeeds
    is_paused: bool
    max_time_of_day: float  # no timer for a time of day is set beyond it
    _path: list[StepForecast] | None = None
    _forecasts: dict[NeedQuery, list[NeedForecast]] = {}

    @property
    def silent_for(self) -> float:
        """Seconds since the person last acted or waited, plus a margin so that a timeout holds at its deadline."""
        elapsed = self.t - self.state.inactive_since
        return elapsed * (1 + 1e-9) + 1e-6 if elapsed > 0 else 0.0

    def get_path(self) -> list[StepForecast]:
        self._path = self._path or self.history.forecast_path(self.t)
        return self._path

    def get_needs(self, query: NeedQuery) -> list[NeedForecast]:
        """Return the candidates, the likeliest first."""
        if query not in self._forecasts:
            self._forecasts[query] = self.needs.forecast_needs(query, self.history, self.t)
        return self._forecasts[query]
