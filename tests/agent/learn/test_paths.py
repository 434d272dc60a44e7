import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from agent.learn.paths.scoring import ClusterBaseline, ConstantVelocityBaseline, score_paths
from agent.learn.paths.storage import forecaster_for, load_paths, paths_beside, save_paths
from agent.learn.paths.training import Training, train_paths
from agent.learn.paths.windows import Windows, cut_windows, find_next_movements
from agent.mind.paths.constant_velocity import ConstantVelocityForecaster
from agent.mind.paths.situations import PathForecast, Shape, Situations
from agent.mind.paths.trails import ScenePaths
from rules.errors import UserError
from rules.scenes import Entity, Scene

SHAPE = Shape(past=4, future=6, paths=4, neighbours=2)


def make_fork_windows(count, seed):
    """Walkers turn away from someone beside them, and either way if alone."""
    random = np.random.default_rng(seed)
    step = random.uniform(0.4, 0.6, (count, 1)) * np.exp(1j * random.uniform(0, 7, (count, 1)))
    side = random.choice([1j, -1j], (count, 1))
    others = np.full((count, 2, 4), np.nan + 0j)
    others[::2, 0] = (-3 * side * step)[::2]
    situations = Situations(step * np.arange(-3, 1), others, ~np.isnan(others[..., 0]))
    return Windows(situations, side * step * np.arange(1, 7))


@pytest.fixture(scope="module")
def network():
    torch.set_num_threads(1)
    return train_paths(
        make_fork_windows(400, 0),
        SHAPE,
        Training(steps=700, width=64, rate=0.01, decay=0.1, reverse=0.0, conditioned=0.5),
    )


def test_the_network_learns_both_branches_of_a_fork(network):
    test = make_fork_windows(200, 1)
    assert score_paths(network, test).ade < 0.2 < 2 < score_paths(ConstantVelocityBaseline(SHAPE), test).ade
    assert score_paths(ClusterBaseline(SHAPE, make_fork_windows(400, 0)), test).ade < 0.1


def test_neighbour_or_belief_determines_the_branch(network):
    accompanied, alone = (
        make_fork_windows(200, 1).select_rows(slice(0, None, 2)),
        make_fork_windows(200, 1).select_rows(slice(1, None, 2)),
    )
    assert score_paths(network, accompanied).likeliest_ade < 0.4
    assert score_paths(network, alone).likeliest_ade > 1
    assert score_paths(network, alone, find_next_movements(alone, SHAPE)).likeliest_ade < 0.6


def test_forecasts_are_equivariant_to_rotation_and_translation(network):
    situations = make_fork_windows(20, 2).situations
    moved = situations._replace(past=situations.past * 1j + 5e6, others=situations.others * 1j + 5e6)
    for forecaster in (network, ConstantVelocityForecaster()):
        expected = forecaster.forecast(situations).paths * 1j + 5e6
        assert np.abs(forecaster.forecast(moved).paths - expected).max() < 1e-3


def generate_scenes(seconds, rate, start=0.0):
    for t in np.arange(round(seconds * rate) + 1) / rate:
        yield Scene("hall", start + t, (Entity("door", "door", 3, 3), Entity("ann", "person", t, 0)))


@pytest.mark.parametrize("rate", [1, 2.5, 7, 100])
def test_first_constant_velocity_path_is_straight_at_any_frame_rate(rate):
    paths = ScenePaths(ConstantVelocityForecaster())
    for scene in generate_scenes(4, rate, start=1.8e9):
        paths.observe(scene)
    ids, forecast = paths.forecast()
    assert ids == ["ann"]
    assert forecast.paths[0, 0] == pytest.approx(4 + 0.4 * np.arange(1, 13), abs=1e-3)
    assert paths.forecast({"ann": {"left": 0.9, "wave": 0.1}})[1].paths[0, 0, -1].imag > 1


def test_empty_scene_and_new_track_give_valid_forecasts(network):
    for forecaster in (network, ConstantVelocityForecaster()):
        paths = ScenePaths(forecaster)
        assert paths.forecast()[0] == []
        paths.observe(next(generate_scenes(0, 1)))
        _, forecast = paths.forecast()
        assert np.isfinite(forecast.paths).all()
        assert forecast.weights.sum() == pytest.approx(1) and (np.diff(forecast.weights) <= 0).all()


def test_windows_hold_a_whole_past_and_future():
    windows = cut_windows(generate_scenes(4.4, 10), SHAPE)
    tracks = np.hstack([windows.situations.past, windows.future])
    assert tracks == pytest.approx(0.4 * (np.arange(3)[:, None] + np.arange(10)))
    assert (windows.situations.others[:, 0] == 3 + 3j).all() and not windows.situations.other_is_person.any()
    with pytest.raises(UserError, match="longer tracks"):
        cut_windows(
            [*generate_scenes(3, 10), *generate_scenes(3, 10), *generate_scenes(3, 10, start=5.5)], SHAPE
        )


def test_best_ade_and_best_fde_are_chosen_independently():
    class Three:
        def forecast(self, situations, conditions):
            return PathForecast(np.array([[[5, 7j], [0, 2], [4, 1]]]), None)

    assert score_paths(Three(), Windows(make_fork_windows(1, 0).situations, np.zeros((1, 2)))) == (1, 1, 6, 7)


def test_saved_weights_replace_the_constant_velocity_forecaster(network, tmp_path):
    model, situations = str(tmp_path / "hall.rules"), make_fork_windows(5, 3).situations
    assert isinstance(forecaster_for(model), ConstantVelocityForecaster)
    save_paths(network, paths_beside(model))
    assert (forecaster_for(model).forecast(situations).paths == network.forecast(situations).paths).all()


@pytest.mark.parametrize(
    ("metadata", "reason"),
    [
        ({"intentd_paths": "2"}, "later intentd"),
        ({}, "damaged"),
        ({"intentd_paths": "1", "shape": "{}"}, "damaged"),
        ({"intentd_paths": "1", "shape": '{"past": 0}'}, "damaged"),
    ],
)
def test_invalid_weights_are_rejected(network, tmp_path, metadata, reason):
    save_file(network.parameters, tmp_path / "x", metadata or None)
    with pytest.raises(UserError, match=reason):
        load_paths(tmp_path / "x")
