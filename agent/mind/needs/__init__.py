"""Forecasts on which objects a person will begin an action, and whether to offer them now or later.

A *need* is the model's action on a kind of object that has had no such action for one horizon. Count tables
give each kind's need rate in the current contexts, and small trees that know no object's name combine them.

    forecaster = NeedForecaster(NeedModel.from_bytes(data), is_learning=True)  # shared by all streams
    state = forecaster.create_state()                                          # one per stream

    forecaster.observe_action(state, action, utc_offset)  # at the action's end; ignores other actors
    forecaster.observe_fact(state, fact)
    forecaster.end_episode(state, t, utc_offset)          # the learned counts stay
    state.shift_times(offset)                             # after a clock reset
    state.clear_history()                                 # like end_episode, but counts no open outcome

    for need in forecaster.forecast(state, t, utc_offset, waste_cost):  # changes nothing
        if need.is_due(waste_cost):
            offer(need.object, need.p, need.needed_at, forecaster.explain_need(state, need))
    timer = forecaster.compute_next_decision_time(state, t)  # infinity after at most 63 timers

    record = state.export_record()           # a NeedRecord
    state = forecaster.import_state(record)  # also under a refitted model

The caller decides after each action and at each timer: the probabilities and the values of waiting are fitted
for those times. It keeps an offer open until the person takes that `kind` or the horizon passes, and offers
the kind again only after that. A caller that only decides saves time with `min_p=waste_cost / (1 + waste_cost)`.
"""

from agent.mind.needs.forecaster import Need, NeedForecaster
from agent.mind.needs.model import NeedModel
from agent.mind.needs.state import NeedRecord, NeedState

__all__ = ["Need", "NeedForecaster", "NeedModel", "NeedRecord", "NeedState"]
