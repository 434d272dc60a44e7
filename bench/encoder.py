"""The encoder against the tracker, at finding the hidden mental events of simulated streams.

    python bench/encoder.py [--train 1600] [--test 400] [syn1 syn2]

Every method has the true rules, and gives each cell of the grid a probability for each mental event. The cells
between a stream's first and last actions are scored, since the live tracker knows no others.
"""

import argparse
import time
from dataclasses import replace

import numpy as np

from agent.learn.batch import encode_episodes
from agent.learn.corpus import Episode, read_episodes
from agent.learn.encoder.imitation import sample_posterior
from agent.learn.encoder.smoothing import compute_elbo, smooth
from agent.learn.encoder.timeline import build_timeline
from agent.learn.encoder.training import fit_encoder
from agent.mind.messages import Belief
from agent.mind.sampling import sample
from agent.mind.tracker import Tracker
from rules.compiler.program import compile_model
from rules.load import build_model, load_model
from rules.syntax import nodes as s

WINDOW = 0.0, 15.0


def simulate_episodes(model, streams, seed):
    """Return the observed episodes and their mental events, which are sampled as actions to expose them."""
    observable = build_model(
        replace(x, sort="action") if isinstance(x, s.Declaration) else x for x in model.statements
    )
    whole, names = (
        read_episodes(sample(observable, streams, WINDOW[1], seed), WINDOW),
        model.get_names("mental"),
    )
    observed = [Episode(e.stream, [a for a in e.actions if a.action not in names], [], WINDOW) for e in whole]
    return observed, [[a for a in e.actions if a.action in names] for e in whole]


def build_truth(timeline, mental_events, names):
    truth = np.zeros((len(timeline.cells), len(names)))
    for first, end, own in zip(timeline.first_cell, timeline.first_cell[1:], mental_events, strict=False):
        for event in own:
            cell = first + np.searchsorted(timeline.cells["until"][first:end], event.t)
            truth[cell, names.index(event.action)] = 1
    return truth


def run_tracker(model, timeline, names):
    """Return each cell's first estimate, at the next action, and its last revision."""
    tracker, cells = Tracker(model, detail=True), timeline.cells
    first, last = np.full((2, len(cells), len(names)), np.nan)
    for start, end, episode in zip(
        timeline.first_cell, timeline.first_cell[1:], timeline.episodes, strict=False
    ):
        indices = {
            (round(c["t"].item(), 6), round(c["until"].item(), 6)): i
            for i, c in enumerate(cells[start:end], start)
        }
        for action in episode.actions:
            belief = [m for m in tracker.observe(action) if isinstance(m, Belief)][-1]
            for cell in belief.grid:
                if cell.t >= episode.actions[0].t and (i := indices.get((cell.t, cell.until))) is not None:
                    last[i] = [cell.p.get(name, 0.0) for name in names]
                    first[i] = np.where(np.isnan(first[i]), last[i], first[i])
        tracker.forget(episode.stream)
    return first, last


def compute_log_losses(probabilities, truth):
    p = np.clip(probabilities, 1e-4, 1 - 1e-4)
    return -np.where(truth, np.log(p), np.log1p(-p)).mean(1)


def time_call(function, *args, **options):
    start = time.process_time()
    return function(*args, **options), time.process_time() - start


def compare_methods(name, n_train, n_test):
    model = load_model(name)
    program, names = compile_model(model), model.get_names("mental")
    (train, _), (test, mental_events) = (
        simulate_episodes(model, n_train, seed=1),
        simulate_episodes(model, n_test, seed=2),
    )
    timeline = build_timeline(program, test)
    truth, n = build_truth(timeline, mental_events, names), len(timeline.actions)
    filtered, revised = run_tracker(model, timeline, names)
    likelihood = encode_episodes(program, test).run_filter(program.tables).log_likelihood.sum()
    print(f"\n{name}: the tracker's log likelihood is {likelihood / n:.4f} an action")
    rate = truth.sum(0) / timeline.widths.sum()
    methods = {
        "constant rate": -np.expm1(-rate * timeline.widths[:, None]),
        "filter": filtered,
        "filter, revised grid": revised,
        "tracker, 512 draws": sample_posterior(program, timeline, 512),
    }
    frozen = build_model(replace(x, frozen=True) if isinstance(x, s.Rule) else x for x in model.statements)
    for title, causal in ("encoder", False), ("causal encoder", True):
        (_, encoder), training = time_call(fit_encoder, frozen, train, refine_rules=False, causal=causal)
        cells, smoothing = time_call(list, smooth(model, encoder, test))
        methods[title] = np.array([[cell.p.get(name, 0.0) for name in names] for cell in cells])
        print(
            f"{title}: ELBO {compute_elbo(model, encoder, test) / n:.4f} an action; trained in "
            f"{training:.0f} CPU s; smooths in {1e6 * smoothing / n:.0f} us an action"
        )
    scored = ~np.isnan(filtered[:, 0])
    episode, reference = (
        timeline.cells["episode"][scored],
        compute_log_losses(filtered[scored], truth[scored]),
    )
    print(f"| {name}, {scored.sum():,} cells | Log loss | Less the filter's | Brier |\n" + "| --- " * 4 + "|")
    for title, probabilities in methods.items():
        losses, brier = (
            compute_log_losses(probabilities[scored], truth[scored]),
            ((probabilities - truth)[scored] ** 2).mean(),
        )
        excess = (losses - reference).mean()
        # Streams are independent, and their cells are not.
        error = np.bincount(episode, losses - reference).std() * n_test**0.5 / len(losses)
        print(f"| {title} | {losses.mean():.4f} | {excess:+.4f} ± {error:.4f} | {brier:.4f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", default=["syn1", "syn2"])
    parser.add_argument("--train", type=int, default=1600)
    parser.add_argument("--test", type=int, default=400)
    arguments = parser.parse_args()
    for name in arguments.models:
        compare_methods(name, arguments.train, arguments.test)
