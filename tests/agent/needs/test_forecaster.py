import math
import subprocess
import sys
from dataclasses import replace
from random import Random

import msgspec
import numpy as np
import pytest
from safetensors.numpy import load, save

from agent.learn.corpus import read_episodes
from agent.learn.needs import fit_needs
from agent.learn.needs.replay import get_zero_offset, iterate_decisions
from agent.learn.needs.trees import convert_trees, predict_raw, train_booster
from agent.mind.needs import NeedForecaster, NeedModel, NeedRecord, kernel
from rules.errors import UserError
from rules.events import Action, ActionAlternative, Fact
from tests.agent.needs.households import (
    HORIZON,
    LEAD_TIME,
    ROUTINES,
    START,
    fit_builds,
    fit_routines,
    generate_noise,
    generate_routines,
)

LATER = START + 1e7


def observe_actions(forecaster, actions):
    state = forecaster.create_state()
    for action in actions:
        forecaster.observe_action(state, action)
    return state


def get_probabilities(forecaster, state, t):
    return {need.object: need.p for need in forecaster.forecast(state, t)}


def copy_state(forecaster, state):
    data = msgspec.msgpack.encode(state.export_record())
    return forecaster.import_state(msgspec.msgpack.decode(data, type=NeedRecord))


def enter_room(room, t=LATER, **fields):
    return Action("home", t, "enter", (room,), **fields)


def test_forecast_names_the_object_its_time_and_its_counts():
    forecaster = NeedForecaster(fit_routines())
    state = observe_actions(forecaster, [enter_room("desk")])
    (need,) = forecaster.forecast(state, LATER)
    visit_count = sum(action.args == ("desk",) for action in generate_routines(200))
    assert (need.object, need.p) == ("pen", pytest.approx(1, abs=0.1))
    assert need.needed_at == pytest.approx(LATER + 120, abs=30)
    expected = f"after enter(desk), pick_up(pen) followed in {visit_count} of {visit_count} cases"
    assert forecaster.explain_need(state, need) == expected


def test_trees_equal_lightgbm():
    model = fit_routines()
    forecaster = NeedForecaster(model)

    def iterate_states(forecaster):
        state = forecaster.create_state()
        for t, _ in iterate_decisions(forecaster, state, generate_routines(60, seed=1), get_zero_offset):
            yield state, t

    features = np.concatenate(
        [forecaster.compute_features(s, t, 0)[1] for s, t in iterate_states(forecaster)]
    )
    features[:, kernel.PROBABILITY_FEATURE] = 0
    targets = np.random.default_rng(0).uniform(-1, 1, len(features))
    booster = train_booster(features, targets, None, 30, {"objective": "l2", "min_data_in_leaf": 3})
    settings = msgspec.structs.replace(model.settings, tree_counts=(32, 0, 0, 0))
    converted = NeedForecaster(replace(model, settings=settings, trees=convert_trees(booster)))
    actual = [
        converted.compute_features(s, t, 0)[1][:, kernel.PROBABILITY_FEATURE]
        for s, t in iterate_states(converted)
    ]
    assert len(features) > 200
    assert np.concatenate(actual) == pytest.approx(
        1 / (1 + np.exp(-predict_raw(booster, features))), abs=1e-6
    )


@pytest.mark.parametrize("context", [kernel.UNIGRAM, kernel.BIGRAM, kernel.TRIGRAM])
def test_features_equal_a_direct_count(context):
    training, own = generate_noise(400, seed=1), generate_noise(150, seed=2)
    forecaster = NeedForecaster(fit_needs(read_episodes(training), "pick_up", LEAD_TIME, HORIZON))

    def count_cases(actions, history, kind, known_until):
        takes = [a.t for a in actions if (a.action, a.args) == ("pick_up", (kind,))]
        needs = [t for t in takes if not any(t - HORIZON <= earlier < t for earlier in takes)]
        cases = [
            action.t
            for index, action in enumerate(actions)
            if [(a.action, a.args) for a in actions[: index + 1][-len(history) :]] == history
            and action.t + HORIZON < known_until
            and not any(action.t - HORIZON / 2 <= t <= action.t for t in takes)
        ]
        return sum(any(t + LEAD_TIME <= need <= t + HORIZON for need in needs) for t in cases), len(cases)

    state, counted = forecaster.create_state(), 0
    for index, action in enumerate(own):
        forecaster.observe_action(state, action)
        if index < 90:
            continue
        history = [(a.action, a.args) for a in own[: index + 1][kernel.UNIGRAM - context - 1 :]]
        for kind, row in zip(*forecaster.compute_features(state, action.t, 0), strict=True):
            features = dict(zip(kernel.FEATURE_NAMES, row.tolist(), strict=True))
            fitted = np.array(count_cases(training, history, kind, math.inf))
            personal = np.array(count_cases(own, history, kind, action.t))
            hits, weighted_trials = fitted * (1 - personal[1] / 64) ** 2 + personal
            trials = fitted[1] + personal[1]
            backoff = features[f"rate_{kernel.BACKOFF_CONTEXTS[context]}"]
            assert features[f"trials_{context}"] == trials
            assert features[f"rate_{context}"] == pytest.approx(
                (hits + 3 * backoff) / (weighted_trials + 3), rel=1e-5
            )
            assert features["touched_age"] == pytest.approx(
                action.t - max(a.t for a in own[: index + 1] if a.args == (kind,))
            )
            counted += trials
    assert counted > 0


def test_export_and_import_change_no_forecast():
    forecaster = NeedForecaster(fit_routines())
    routines = ROUTINES | {
        f"room{i}": (f"tool{i}#2", "pen") for i in range(20)
    }  # more kinds than spare columns
    state, copy, need_count = forecaster.create_state(), forecaster.create_state(), 0
    for action in generate_routines(250, seed=3, routines=routines):
        copy = copy_state(forecaster, copy)
        forecaster.observe_action(state, action)
        forecaster.observe_action(copy, action)
        needs = forecaster.forecast(state, action.t)
        assert forecaster.forecast(copy, action.t) == needs
        need_count += len(needs)
    assert need_count > 100
    assert copy.export_record() == state.export_record()


def test_counts_learn_a_new_object_and_outlive_episodes_and_refits():
    forecaster = NeedForecaster(fit_routines())
    actions = generate_routines(80, seed=4, routines=ROUTINES | {"shed": ("rake#2",)})
    state = observe_actions(forecaster, actions)
    forecaster.end_episode(state, actions[-1].t)
    other_episodes = read_episodes(
        generate_routines(200, seed=5, routines=ROUTINES | {"attic": ("box", "tape")})
    )
    refitted = NeedForecaster(fit_needs(other_episodes, "pick_up", LEAD_TIME, HORIZON))
    visit_count = sum(action.args == ("shed",) for action in actions) - 1  # no rake was known at the first
    for reader in (forecaster, refitted):
        copy = copy_state(reader, state)
        reader.observe_action(copy, enter_room("shed"))
        need = reader.forecast(copy, LATER)[0]
        assert (need.kind, need.p > 0.5) == ("rake", True)
        assert reader.explain_need(copy, need).endswith(f"{visit_count} of {visit_count} cases")


def test_counts_follow_a_changed_routine_unless_frozen():
    actions = [*generate_routines(400, routines={"desk": ("towel",), "hall": ()}), enter_room("desk")]
    for is_learning, expected in ((True, "towel"), (False, "pen")):
        forecaster = NeedForecaster(fit_routines(), is_learning)
        assert forecaster.forecast(observe_actions(forecaster, actions), LATER)[0].object == expected


def test_record_size_is_bounded():
    forecaster, random = NeedForecaster(fit_routines()), Random(0)
    state, sizes = forecaster.create_state(), []
    for index in range(5000):
        name = f"kind{random.randrange(1000)}#{index}"
        forecaster.observe_action(state, Action("home", START + 100 * index, "pick_up", (name,)))
        if index % 500 == 0:
            sizes.append(len(msgspec.msgpack.encode(state.export_record())))
    assert max(sizes) < 300_000


def test_shifting_times_shifts_the_forecast():
    forecaster, offset = NeedForecaster(fit_routines()), -7 * 86400
    actions = generate_routines(30, seed=6)
    shifted = observe_actions(forecaster, actions)
    shifted.shift_times(offset)
    expected = observe_actions(forecaster, [msgspec.structs.replace(a, t=a.t + offset) for a in actions])
    assert shifted.export_record() == expected.export_record()


def test_an_idle_stream_has_few_timers():
    forecaster = NeedForecaster(fit_routines())
    assert forecaster.compute_next_decision_time(forecaster.create_state(), 0.0) == math.inf
    state, times = observe_actions(forecaster, [enter_room("hall", 0.1)]), [0.1]
    while times[-1] < math.inf:
        times.append(forecaster.compute_next_decision_time(state, times[-1]))
    assert 2 < len(times) <= 65
    assert times == sorted(set(times))


def test_the_likeliest_alternative_of_the_person_counts():
    forecaster = NeedForecaster(fit_routines())

    def forecast_after(*actions):
        return get_probabilities(forecaster, observe_actions(forecaster, actions), LATER)

    expected = forecast_after(enter_room("desk"))
    assert (
        forecast_after(enter_room("hall", p=0.3, alternatives=(ActionAlternative("enter", ("desk",), 0.6),)))
        == expected
    )
    assert (
        forecast_after(enter_room("desk"), enter_room("kitchen", p=0.2), enter_room("kitchen", by="robot"))
        == expected
    )


def test_a_late_action_does_not_turn_the_clock_back():
    forecaster = NeedForecaster(fit_routines())
    state = observe_actions(forecaster, [enter_room("desk"), Action("home", LATER - 5, "pick_up", ("pen",))])
    assert "pen" not in get_probabilities(forecaster, state, LATER)
    assert forecaster.compute_next_decision_time(state, LATER - 5) == LATER


def test_facts_name_the_candidates():
    forecaster = NeedForecaster(fit_builds())
    state = forecaster.create_state()
    for part in ("base#7", "wheel#1", "seat#2", "roof#3"):
        forecaster.observe_fact(state, Fact("bench", 0.0, "part", True, (part,)))
        assert forecaster.forecast(state, 0.0) == []
    t = forecaster.compute_next_decision_time(state, 0.0)
    probabilities = get_probabilities(forecaster, state, t)
    assert probabilities.keys() <= {"base#7", "wheel#1", "seat#2", "roof#3"}
    assert probabilities["base#7"] > 0.8
    forecaster.observe_fact(state, Fact("bench", 1.0, "part", False, ("base#7",)))
    assert "base" not in [need.kind for need in forecaster.forecast(state, t)]


def test_model_round_trips():
    data = fit_routines().to_bytes()
    assert NeedModel.from_bytes(data).to_bytes() == data


@pytest.mark.parametrize(
    ("name", "corrupt"),
    [
        ("feature", lambda array: np.full_like(array, 200)),
        ("value", lambda array: np.full_like(array, np.nan)),
        ("threshold", lambda array: array[:, 1:].copy()),
        ("keys", lambda array: array[::-1].copy()),
        ("keys", lambda array: array.astype(np.int32)),
        ("counts", lambda array: array[1:]),
        ("object_counts", lambda array: array[:-1]),
        ("keys", lambda array: array[1:]),
        ("settings", lambda array: array[1:]),
    ],
)
def test_a_damaged_model_is_rejected(name, corrupt):
    tensors = load(fit_routines().to_bytes())
    with pytest.raises(UserError, match="invalid need model"):
        NeedModel.from_bytes(save(tensors | {name: corrupt(tensors[name])}))


@pytest.mark.parametrize("name", ["context", "objects", "pending", "rows", "counts"])
def test_a_truncated_record_is_rejected(name):
    forecaster = NeedForecaster(fit_routines())
    record = observe_actions(forecaster, generate_routines(20)).export_record()
    with pytest.raises(UserError, match="invalid stored need state"):
        forecaster.import_state(msgspec.structs.replace(record, **{name: getattr(record, name)[:-8]}))


def test_forecasting_imports_no_training_library(tmp_path):
    (tmp_path / "model").write_bytes(fit_routines().to_bytes())
    program = """
import pathlib, sys
from agent.mind.needs import NeedForecaster, NeedModel
NeedForecaster(NeedModel.from_bytes(pathlib.Path(sys.argv[1]).read_bytes()))
print(sorted({"lightgbm", "torch"} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path / "model"], text=True) == "[]\n"
