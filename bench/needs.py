"""The need forecaster's accuracy beside the table baseline, and its CPU time.

    python bench/needs.py TRAINING TEST ACTION LEAD_TIME HORIZON [--days N] [--frozen]

With --days it fits on the first N days of TRAINING, and goes on learning through the rest before TEST.
"""

import argparse
import math
from time import process_time

import msgspec

from adapters.recordings import read_events
from agent.learn.corpus import Episode, read_episodes
from agent.learn.needs import compute_baseline_offers, fit_needs, replay_offers, score_offers
from agent.mind.needs import NeedForecaster, NeedModel, NeedRecord
from rules.events import Action, Fact


def measure_speed(model: NeedModel, episodes: list[Episode]) -> None:
    forecaster, started = NeedForecaster(model), process_time()
    for episode in episodes:
        state = forecaster.create_state()
        for event in episode.events:
            if isinstance(event, Fact):
                forecaster.observe_fact(state, event)
            elif isinstance(event, Action):
                forecaster.observe_action(state, event)
                forecaster.forecast(state, event.until or event.t, min_p=0.5)
    event_count = sum(len(episode.events) for episode in episodes)
    print(f"observe and forecast: {(process_time() - started) / event_count * 1e6:.1f} us per event")
    started = process_time()
    for _ in range(100):
        data = msgspec.msgpack.encode(state.export_record())
        forecaster.import_state(msgspec.msgpack.decode(data, type=NeedRecord))
    print(f"export and import: {(process_time() - started) * 1e4:.0f} us for {len(data)} bytes")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("training", "test", "action"):
        parser.add_argument(name)
    for name in ("lead_time", "horizon"):
        parser.add_argument(name, type=float)
    parser.add_argument("--days", type=float, default=math.inf)
    parser.add_argument("--frozen", action="store_true")
    options = parser.parse_args()
    task = options.action, options.lead_time, options.horizon
    events, test_events = list(read_events(options.training)), list(read_events(options.test))
    cutoff = events[0].t + options.days * 86400
    training, test = read_episodes(e for e in events if e.t < cutoff), read_episodes(test_events)
    later_events = [event for event in events if event.t >= cutoff]

    started = process_time()
    model = fit_needs(training, *task)
    print(f"fit: {process_time() - started:.1f} s, {len(model.kinds)} kinds, {len(model.to_bytes())} bytes")
    offers = replay_offers(model, read_episodes(later_events + test_events), is_learning=not options.frozen)
    if later_events:
        offers = [offer for offer in offers if offer.t > later_events[-1].t]
    actions = [action for episode in test for action in episode.actions]
    print("model:", score_offers(offers, actions, *task))
    print("table:", score_offers(compute_baseline_offers(training, test, *task), actions, *task))
    measure_speed(model, training)


if __name__ == "__main__":
    main()
