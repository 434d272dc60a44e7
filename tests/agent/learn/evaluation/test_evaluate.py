import json
import math
import os
import pty
import random
import statistics
import subprocess
import sys
from itertools import pairwise

import pytest

from adapters.codec import encode_event
from agent.learn.corpus import Episode
from agent.learn.evaluation import evaluate
from agent.learn.evaluation.accumulator import Bin, MetricAccumulator
from agent.learn.evaluation.assists import score_assists
from agent.learn.evaluation.baselines import NGram
from agent.learn.evaluation.metrics import score_forecasts, score_intentions, score_triggers
from agent.learn.evaluation.predictions import AssistStart, EpisodePredictions, StepPrediction
from agent.learn.evaluation.tracking import EvaluationTracker
from agent.mind.messages import Assist, Belief, Intention
from agent.mind.tracker import Tracker
from rules.errors import UserError
from rules.events import Action, Label
from rules.load import parse_model
from rules.model import Settings

SOAKING = """action pick_up(thing), move_to(place), soak(thing). intention want(thing) lasts 30s. 0.1 :: want.
0.01 :: pick_up. 0.01 :: move_to. 0.001 :: soak. 1 :: plan want(X): pick_up(X), move_to(sink), soak(X).
assist turn_on(sink) when want(X)."""
FETCHING = "action pick_up(thing), put(thing). intention tidy. assist fetch(X) when tidy, next pick_up(X)."


def make_episode(steps, *labels):
    """Return one action per second, each given as a name and its arguments."""
    actions = [Action("s", float(t), x.split()[0], tuple(x.split()[1:])) for t, x in enumerate(steps)]
    return Episode("s", actions, [Label("s", *label) for label in labels])


def make_soaking_episode():
    return make_episode(["pick_up rag", "move_to sink", "soak rag"], (0.0, 2.0, "want", ("rag",)))


def run_scorer(score, *args):
    score(metrics := MetricAccumulator(), *args)
    return metrics.compute_scores()


def test_forecasts_are_scored_against_what_follows():
    path = [("b", 1.0), ("b", 2.5), ("a", 9.0)]
    steps = [
        StepPrediction({"a": 0.25, "b": 0.75}, 1.5, {}, path),
        StepPrediction({"a": 0.75}, 2.0, {}, []),
        None,
    ]
    scores = run_scorer(score_forecasts, make_episode("abc"), steps)
    assert scores.figures == {
        "next_error_pct": 50,
        "next_accuracy": 0.5,
        "next_macro_f1": 0.5,
        "next_log_loss": round(-(math.log(0.75) + math.log(1e-4)) / 2, 4),
        "next_time_mae": 0.25,
        "next_ece": 0.25,
        "ahead_1_error_pct": 0,
        "ahead_1_time_mae": 0,
        "ahead_2_error_pct": 100,
        "ahead_2_time_mae": 0.5,
    }
    assert scores.reliability == {"next": [Bin(0.7, 0.8, 2, 0.75, 0.5)]}


def test_no_intention_is_scored_as_a_prediction():
    beliefs = [{"tea": 0.9}, {"tea": 0.4}, {"tea": 0.1, "never_labelled": 0.9}]
    figures = run_scorer(score_intentions, make_episode("abc", (0, 1, "tea")), beliefs, ["tea"]).figures
    assert figures["intention_error_pct"] == round(100 / 3, 4)
    assert figures["intention_brier"] == round((0.01 + 0.36 + 0.01) / 3, 4)


def test_repeated_or_unlabelled_trigger_is_a_false_positive():
    labelled = make_episode("a" * 37, (0, 10, "tea"), (20, 30, "tea"), (30.2, 30.4, "tea"))
    triggers = [(2.0, "tea"), (5.0, "tea"), (15.0, "tea"), (16.0, "never_labelled")]
    assert run_scorer(score_triggers, labelled, triggers, ["tea"]).figures == {
        "trigger_precision": 0.3333,
        "trigger_recall": 0.5,
        "trigger_lead": 0.8,
        "false_triggers_per_hour": 300,
    }


def make_assist_start(name, object_id, intention, t):
    start = Assist("s", t, "id", "start", f"{name}({object_id})", name, (object_id,), intention, 0.9, t, 30)
    return AssistStart(start, int(t) + 1)


def test_assist_is_correct_once_per_label_with_matching_arguments():
    starts = [
        make_assist_start("turn_on", "sink", f"want({x})", t)
        for x, t in [("cup", 0), ("rag#1", 0.5), ("rag", 1)]
    ]
    predictions = EpisodePredictions(assist_starts=starts, cancellations=["contradicted", "overtaken"])
    figures = run_scorer(
        score_assists, parse_model(SOAKING), make_soaking_episode(), predictions, ["want"], []
    ).figures
    assert figures == {
        "assists": 3,
        "assist_precision": 0.3333,
        "assist_lead_s": 1.5,
        "assist_cancelled": 0.3333,
    }


def test_forecast_assist_must_match_the_kind_of_the_next_object():
    episode = make_episode(["pick_up cup#1", "put cup#1", "pick_up rag#2", "pick_up cup#1"])
    predictions = EpisodePredictions(
        assist_starts=[
            make_assist_start("fetch", x, "tidy", t) for x, t in [("rag#1", 0), ("cup", 1), ("cup", 3)]
        ]
    )
    baseline = MetricAccumulator(), NGram(1, Settings(), {("pick_up", 0)}, [episode]).predict_episode(episode)
    figures = run_scorer(score_assists, parse_model(FETCHING), episode, predictions, [], [baseline]).figures
    assert (figures["forecast_assist_precision"], figures["forecast_assist_lead_s"]) == (0.3333, 2)
    assert baseline[0].compute_scores().figures == {"forecast_assist_precision": 0.6667}


def test_predictions_equal_those_of_a_replay():
    model, tracker = parse_model(SOAKING), Tracker(parse_model(SOAKING), detail=True)
    episode = make_episode(["pick_up rag", "move_to sink", "soak rag", "pick_up cup", "move_to sink"])
    episode.events.insert(2, Action("s", 1.5, "move_to", ("hall",), by="robot"))
    messages = [m for event in episode.events for m in tracker.observe(event)] + tracker.finish()
    beliefs = [m for m in messages if isinstance(m, Belief) and m.cause == "event" and m.t != 1.5]
    evaluator = EvaluationTracker(model)
    for _ in range(2):
        predictions = evaluator.predict_episode(episode, lambda: None)
        assert [g.next_p for g in predictions.steps] == [b.next.p for b in beliefs]
        assert [g.ahead for g in predictions.steps] == [[(x.action, x.t) for x in b.ahead] for b in beliefs]
        started = [(m.t, "want") for m in messages if isinstance(m, Intention) and m.state == "started"]
        assert predictions.triggers == started
        assert (len(started), len(predictions.assist_starts), len(predictions.cancellations)) == (2, 2, 1)


def test_baseline_does_not_use_later_actions():
    one, other = (
        NGram(3, Settings(), set(), None).predict_episode(make_episode("abab" + rest))
        for rest in ("ab", "cc")
    )
    assert one.steps[:4] == other.steps[:4]
    assert one.steps[0].next_p == {}


def test_constant_baseline_predicts_the_median_gap():
    times = sorted(random.Random(0).sample(range(10_000), 200))
    train = Episode("s", [Action("s", t, "a") for t in times])
    step = NGram(0, Settings(), set(), [train]).predict_episode(make_episode("a")).steps[0]
    assert step.next_t == statistics.median(b - a for a, b in pairwise(times))


def test_the_ngram_learns_a_cycle_that_the_constant_cannot():
    cycle = make_episode("aab" * 30)
    methods = evaluate(parse_model("action a, b."), [cycle], train=[cycle]).methods
    assert methods["ngram"].figures["ahead_3_error_pct"] == 0
    assert methods["constant"].figures["next_error_pct"] == round(100 * 30 / 89, 4)


def test_constant_rate_likelihood_integrates_over_the_window():
    windowed = Episode("s", make_episode("aaaa").events, window=(-1.0, 9.0))
    figures = evaluate(parse_model("action a. 0.5 :: a."), [windowed]).methods["model"].figures
    assert figures["log_likelihood"] == round(math.log(0.5) - 0.5 * 10 / 4, 4)


def test_unlabelled_episode_does_not_affect_intention_metrics():
    model, unlabelled = parse_model(SOAKING), Episode("other", [Action("other", 0.0, "pick_up", ("cup",))])
    alone, both = (
        evaluate(model, x).methods["model"].figures
        for x in ([make_soaking_episode()], [make_soaking_episode(), unlabelled])
    )
    assert (alone["trigger_precision"], alone["assist_precision"]) == (1, 1)
    assert all(both[x] == alone[x] for x in ("trigger_precision", "assist_precision", "intention_brier"))


def test_recording_without_actions_raises_user_error():
    with pytest.raises(UserError, match="no actions"):
        evaluate(parse_model(SOAKING), [])


def test_the_command_prints_a_table_or_json(intentd, tmp_path):
    (rules := tmp_path / "m.rules").write_text(SOAKING)
    events = [*make_soaking_episode().labels, *make_soaking_episode().events, Action("s", 3.0, "sneeze")]
    (file := tmp_path / "day.jsonl").write_bytes(b"\n".join(map(encode_event, events)))
    table, data = (
        intentd("eval", file, "-m", rules),
        intentd("eval", file, "-m", rules, "--json", "--train", file),
    )
    assert (table.returncode, table.stderr, data.stderr) == (0, "", "")
    assert f"{json.loads(data.stdout)['methods']['model']['figures']['intention_brier']:.4f}" in table.stdout
    assert "Unknown actions: sneeze (1)" in table.stdout
    assert intentd("eval", file, "-m", rules, "--window", 5, 1).returncode == 2


def test_progress_bar_is_drawn_on_a_terminal():
    reader, terminal = pty.openpty()
    script = (
        "from agent.cli.progress import *\nwith show_progress('x') as bar: bar.set_stage('[b]it'); bar(1, 2)"
    )
    subprocess.run([sys.executable, "-c", script], stderr=terminal, env={"TERM": "xterm"}, check=True)
    os.close(terminal)
    with open(reader, "rb", buffering=0) as screen:
        output = screen.read(65536)
    assert b"[b]it" in output and b"50%" in output
