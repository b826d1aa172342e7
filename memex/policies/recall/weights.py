"""The linear models that recall ships with. `memex.evals.training.shipped` fits them all."""

import json
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from memex.policies.recall.matches import Floats

Weights = Mapping[str, float]


@cache
def shipped(name: str) -> Weights:
    """One model of `weights.json`."""
    weights: Weights = json.loads(files(__package__).joinpath("weights.json").read_bytes())[name]
    return weights


def log_odds(weights: Weights, values: Mapping[str, Any]) -> Floats:
    """The sum of each named value times its weight, and the weight `bias`."""
    names = [name for name in weights if name != "bias"]
    columns = np.array([values[name] for name in names], np.float32)
    return np.asarray(np.einsum("f,f...->...", np.array([weights[name] for name in names]), columns) + weights["bias"])


def softmax(odds: Floats) -> Floats:
    """Log-odds as shares that add up to 1."""
    raised = np.exp(odds - odds.max())
    return np.asarray(raised / raised.sum(), np.float32)


def part(weights: Weights, prefix: str) -> Weights:
    """Return the weights whose names start with `prefix.`, such as `ongoing.match`. An empty prefix gives the rest."""
    split = ((name.rpartition("."), value) for name, value in weights.items())
    return {name: value for (owner, _, name), value in split if owner == prefix}
