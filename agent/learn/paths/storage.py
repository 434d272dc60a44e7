"""Saves and loads a path network as safetensors next to a model's rules. Loading needs no torch."""

from pathlib import Path

import msgspec
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from agent.mind.paths.constant_velocity import ConstantVelocityForecaster
from agent.mind.paths.network import NetworkForecaster, compute_layer_sizes
from agent.mind.paths.situations import FloatArray, Forecaster, Shape
from agent.output_files import write_outputs
from rules.errors import UserError
from rules.load import is_pack

FORMAT = "1"


def paths_beside(rules_file: str | Path) -> Path:
    """
    >>> paths_beside("models/lobby.rules").as_posix()
    'models/lobby.paths.safetensors'
    """
    return Path(str(rules_file).removesuffix(".rules") + ".paths.safetensors")


def forecaster_for(model_name: str) -> Forecaster:
    """Load the network next to the model, or else use constant velocity. A pack has no network."""
    path = paths_beside(model_name)
    return load_paths(path) if not is_pack(model_name) and path.exists() else ConstantVelocityForecaster()


def serialize_paths(network: NetworkForecaster) -> bytes:
    metadata = {"intentd_paths": FORMAT, "shape": msgspec.json.encode(network.shape).decode()}
    return save(network.parameters, metadata)


def save_paths(network: NetworkForecaster, path: Path) -> None:
    write_outputs({path: serialize_paths(network)})


def load_paths(path: Path) -> NetworkForecaster:
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if metadata["intentd_paths"] != FORMAT:
                raise UserError(f"{path}: format {metadata['intentd_paths']} needs a later intentd; upgrade")
            shape = msgspec.json.decode(metadata["shape"], type=Shape)
            parameters = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if _is_valid_network(shape, parameters):
            return NetworkForecaster(shape, parameters)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror or 'cannot be read'}") from None
    except SafetensorError, msgspec.DecodeError, KeyError, TypeError:
        pass
    raise UserError(f"{path}: damaged, or not the weights of path forecasts; train them again")


def _is_valid_network(shape: Shape, parameters: dict[str, FloatArray]) -> bool:
    sizes = compute_layer_sizes(shape, parameters["own.bias"].size)
    return all(x.dtype == np.float32 and np.isfinite(x).all() for x in parameters.values()) and all(
        parameters[f"{name}.weight"].shape == size and parameters[f"{name}.bias"].shape == size[1:]
        for name, size in sizes.items()
    )
