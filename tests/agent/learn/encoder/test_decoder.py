"""The oracle is the tracker, which observes the mental history when its events are declared as actions."""

import random

import numpy as np
import pytest
import torch

from agent.learn.batch import encode_episodes
from agent.learn.corpus import Episode
from agent.learn.encoder.decoder import Decoder, is_decodable
from agent.learn.encoder.timeline import build_timeline
from agent.learn.encoder.windows import cut_windows
from agent.mind.messages import Belief
from agent.mind.tracker import Tracker
from rules.compiler.program import compile_model
from rules.events import Action
from rules.load import parse_model

CPU = torch.device("cpu")
HEADER = "action a, b. mental m, n. grid 250ms. 0.3 :: a. 0.2 :: b. 0.25 :: m. 0.1 :: n. "


def make_episodes(count, seconds=20.0, objects=None, start=0.0):
    rng = random.Random(1)
    return [
        Episode(
            f"s{n}",
            [
                Action(f"s{n}", start + t, rng.choice("ab"), (rng.choice(objects),) if objects else ())
                for t in sorted(rng.uniform(0, seconds) for _ in range(int(seconds)))
            ],
            window=(start, start + seconds),
        )
        for n in range(count)
    ]


def sample_history(timeline):
    return np.eye(3)[np.random.default_rng(0).choice(3, len(timeline.cells), p=[0.7, 0.2, 0.1])][:, 1:]


def score_with_decoder(text, episodes, size=1024):
    program = compile_model(parse_model(text))
    timeline, decoder = build_timeline(program, episodes), Decoder(program)
    history = torch.tensor(sample_history(timeline)).float()
    windows = cut_windows(program, timeline, CPU, size)
    return sum((decoder(w, history[w.cells]) * w.scored).sum().item() for w in windows)


def score_with_tracker(text, episodes):
    timeline = build_timeline(compile_model(parse_model(text)), episodes)
    events = [list(episode.events) for episode in episodes]
    for cell, latent in zip(*sample_history(timeline).nonzero(), strict=True):
        t, until, episode, *_ = timeline.cells[cell].tolist()
        events[episode].append(Action("s", (t + until) / 2, "mn"[latent]))
    whole = [Episode("s", sorted(x, key=lambda a: a.t), window=episodes[0].window) for x in events]
    program = compile_model(parse_model(text.replace("mental", "action")))
    return encode_episodes(program, whole).run_filter(program.tables).log_likelihood.sum()


@pytest.mark.parametrize(
    "rules",
    [
        "",
        "0.6 :: m <- a decay 1s. 0.8 :: b <- m decay 2s.",
        "0.6 :: n <- a then b decay 700ms. 1 :: a <- n then b decay 700ms.",
        "0.4 :: a <- m, n, b decay 1.5s. 0.3 :: m <- m then m decay 1s.",
        "0.5 :: b <- a, a, m, m before a decay 2s.",
        "0.7 :: b <- m then a within 1.3s decay 3s. 0.4 :: n <- a, b, within 2s decay 2s.",
        "0.01 :: b <- a then m decay 60s.",  # reaches the bound on counts
        "0.7 :: b <- m before a soft 200ms decay 3s. 0.4 :: n <- a equal b soft 500ms decay 2s.",
        "0.3 :: b <- a then m then b soft 100ms decay 3s. 0.4 :: a <- n after b within 1s soft 1s decay 2s.",
    ],
)
def test_decoder_likelihood_of_a_history_equals_the_trackers(rules):
    episodes = make_episodes(3)
    assert score_with_decoder(HEADER + rules, episodes) == pytest.approx(
        score_with_tracker(HEADER + rules, episodes), abs=2e-3
    )


def test_variables_and_constants_match_as_in_the_tracker():
    header = HEADER.replace("a, b.", "a(thing), b(thing). kind thing: rag, cup.")
    text = header + "0.6 :: m <- a(X) then b(X) decay 2s. 0.5 :: n <- a(rag), m decay 1s."
    episodes = make_episodes(3, objects=["rag#1", "rag#2", "cup#1"])
    # The tracker also scores the choice of arguments, which these rules leave alone.
    gain = score_with_tracker(text, episodes) - score_with_tracker(header, episodes)
    assert score_with_decoder(text, episodes) - score_with_decoder(header, episodes) == pytest.approx(
        gain, abs=2e-3
    )


def test_tempo_resolution_ties_and_unknown_actions_count_as_in_the_tracker():
    text = "action a, b. resolution 100ms. 0.5 :: b <- a decay 1s. tempo after a: x2 until 700ms, x0.5."
    steps = [(1.0, "a"), (1.0, "b"), (1.5, "a"), (2.0, "sneeze"), (2.3, "b"), (4.0, "a"), (9.0, "b")]
    episodes = [Episode("s", [Action("s", *step) for step in steps], window=(0.0, 11.0))]
    program = compile_model(parse_model(text))
    (window,) = cut_windows(program, build_timeline(program, episodes), CPU)
    actual = Decoder(program)(window, torch.zeros(len(window.cells), 0)).sum().item()
    assert actual == pytest.approx(
        encode_episodes(program, episodes).run_filter(program.tables).log_likelihood.sum(), abs=1e-4
    )


def test_windows_and_unix_times_change_nothing():
    text = HEADER + "0.6 :: m <- a decay 1s. 0.8 :: b <- m then a decay 1s."
    whole = score_with_decoder(text, make_episodes(1, 120.0))
    assert score_with_decoder(text, make_episodes(1, 120.0, start=1.8e9), size=50) == pytest.approx(
        whole, abs=0.01
    )


def test_cells_match_the_trackers_across_a_long_gap():
    model = parse_model(HEADER + "0.8 :: b <- m decay 2s.")
    actions = [Action("s", t, "a") for t in (0.0, 0.6, 7.0, 30_000.0)]
    cells = build_timeline(compile_model(model), [Episode("s", actions)]).cells
    tracker, reported = Tracker(model, detail=True), set()
    for action in actions:
        reported |= {(c.t, c.until) for m in tracker.observe(action) if isinstance(m, Belief) for c in m.grid}
    assert reported <= {(round(t, 6), round(until, 6)) for t, until in cells[["t", "until"]].tolist()}
    assert 40 < len(reported) <= len(cells) < 300


def test_learned_weights_are_written_back_and_frozen_ones_stay():
    model = parse_model("action a, b. mental m. 0.5 :: a frozen. b <- m. 0.3 :: m <- a decay 2s frozen.")
    decoder = Decoder(compile_model(model))
    with torch.no_grad():
        for parameter in decoder.parameters():
            parameter += np.log(2)
    doubled = "0.5 :: a frozen. 0.2 :: b <- m decay 10s. 0.3 :: m <- a decay 2s frozen. 0.2 :: b. 0.2 :: m."
    assert decoder.export_model().statements == parse_model("action a, b. mental m. " + doubled).statements


@pytest.mark.parametrize(
    "more", ["pace 1.", "x2 :: a <- last b.", "intention i.", "a <- m, last b.", "noise drop 0.1."]
)
def test_unsupported_models_are_not_decodable(more):
    assert is_decodable(parse_model(HEADER), [])
    assert not is_decodable(parse_model(HEADER + more), [])
