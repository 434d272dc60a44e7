"""Path forecasts for the commands that train and score them."""

from collections.abc import Iterator
from importlib.util import find_spec

from agent.cli.events import Recording
from agent.cli.terminal import print_notice
from rules.errors import UserError
from rules.events import Event
from rules.scenes import Scene
lazy from agent.learn.paths.conditioning import cut_windows_with_beliefs
lazy from agent.learn.paths.scoring import ConstantVelocityBaseline, score_paths
lazy from agent.learn.paths.storage import forecaster_for, serialize_paths
lazy from agent.learn.paths.training import train_paths
lazy from agent.learn.paths.windows import Windows, cut_windows
lazy from agent.mind.paths.constant_velocity import ConstantVelocityForecaster
lazy from agent.mind.paths.situations import Shape
lazy from rules.model import Model


def tee_recordings(recordings: list[Recording], collected: list[Event | Scene]) -> list[Recording]:
    """Wrap `recordings` to append each item to `collected`, since standard input can be read only once."""

    def collect_items(items: Iterator[Event | Scene]) -> Iterator[Event | Scene]:
        for item in items:
            collected.append(item)
            yield item

    return [(name, collect_items(items)) for name, items in recordings]


def cut_training_windows(scenes: list[Scene]) -> Windows:
    """Raise UserError if training is impossible, so that the error precedes the rule fit."""
    if not scenes:
        raise UserError("--paths needs recordings of tracks, and these hold none")
    if not find_spec("torch"):
        raise UserError("--paths needs torch: install the learn extra, as in pip install 'intentd[learn]'")
    return cut_windows(scenes, Shape())


def train_path_weights(windows: Windows) -> bytes:
    return serialize_paths(train_paths(windows, Shape()))


def score_forecasters(
    model_name: str, model: Model, recorded: list[Event | Scene]
) -> dict[str, dict[str, float]] | None:
    """Score the tracker's path forecasts and two baselines. Return None if no track is long enough."""
    if not any(isinstance(item, Scene) for item in recorded):
        return None

    forecaster = forecaster_for(model_name)
    try:
        windows, conditions = cut_windows_with_beliefs(model, recorded, forecaster.shape)
    except UserError as error:
        print_notice(f"Paths are left out: {error}")
        return None
    label = "fan" if isinstance(forecaster, ConstantVelocityForecaster) else "network"
    scores = {
        label: score_paths(forecaster, windows, conditions),
        "tracks only": score_paths(forecaster, windows),
        "velocity": score_paths(ConstantVelocityBaseline(forecaster.shape), windows),
    }
    return {
        name: {metric: round(error, 4) for metric, error in errors._asdict().items()}
        for name, errors in scores.items()
    }
