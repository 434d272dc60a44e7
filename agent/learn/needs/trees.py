"""Trains boosted trees with LightGBM, and converts them to the kernel's arrays."""

from typing import Any

import lightgbm
import numpy as np

from agent.learn.needs.dataset import Array
from agent.mind.needs import kernel

_COMMON_PARAMETERS = {
    "max_depth": kernel.TREE_DEPTH,
    "max_bin": 63,
    "use_missing": False,
    "feature_pre_filter": False,
    "force_col_wise": True,
    "deterministic": True,
    "num_threads": 1,
    "verbose": -1,
}


def train_booster(
    features: Array, targets: Array, weights: Array | None, tree_count: int, parameters: dict[str, Any]
) -> lightgbm.Booster:
    parameters = _COMMON_PARAMETERS | parameters
    return lightgbm.train(
        parameters, lightgbm.Dataset(features, targets, weight=weights, params=parameters), tree_count
    )


def predict_raw(booster: lightgbm.Booster, features: Array) -> Array:
    """Return the sum of the trees' values for each row."""
    return (
        np.asarray(booster.predict(features, raw_score=True, num_threads=1)) if len(features) else np.zeros(0)
    )


def convert_trees(booster: lightgbm.Booster) -> Array:
    """Return the trees of `booster` as kernel.TREE records, which give equal sums on float32 features."""
    structures = [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]]
    trees = np.zeros(
        len(structures) + -len(structures) % kernel.TREE_BATCH_SIZE, kernel.TREE
    )  # padded with zeros
    for index, structure in enumerate(structures):
        _write_node(trees[index], 1, structure)
    return trees


def _write_node(tree: Any, index: int, node: dict[str, Any]) -> None:
    if "leaf_value" in node:
        height = kernel.TREE_DEPTH + 1 - index.bit_length()  # every leaf below `index` gets the value
        first = (index << height) - kernel.LEAF_COUNT
        tree["value"][first : first + (1 << height)] = node["leaf_value"]
        return
    threshold = np.float32(node["threshold"])
    if float(threshold) > node["threshold"]:
        threshold = np.nextafter(threshold, np.float32(-np.inf))
    tree["feature"][index], tree["threshold"][index] = node["split_feature"], threshold
    _write_node(tree, 2 * index, node["left_child"])
    _write_node(tree, 2 * index + 1, node["right_child"])
