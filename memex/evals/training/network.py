"""The small network behind the learned selector's reranker and assembler: its fit, and its export as ONNX."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import TensorProto, checker, helper, numpy_helper
from scipy.optimize import minimize
from sklearn.linear_model import LogisticRegression

from memex.policies.learned import inputs
from memex.policies.recall.matches import Floats, Ints
from memex.search.models.learned import CARD_KEY, basis

_STEPS = 60
_HIDDEN_PENALTY = 0.2
"""The hidden units' penalty, as a share of the linear part's. Under the full penalty they would stay at zero."""
_OPSET, _IR_VERSION = 17, 8


@dataclass(frozen=True, slots=True)
class Network:
    """Log-odds = x · linear + tanh(x · hidden + offsets) · output + bias."""

    names: Sequence[str]
    linear: Floats
    bias: float
    hidden: Floats
    offsets: Floats
    output: Floats

    def __call__(self, columns: Mapping[str, Floats]) -> Floats:
        return self.on(inputs.matrix(columns, self.names))

    def on(self, rows: Floats) -> Floats:
        return np.asarray(rows @ self.linear + np.tanh(rows @ self.hidden + self.offsets) @ self.output + self.bias)

    def scaled(self, slope: float, bias: float) -> "Network":
        return replace(self, linear=self.linear * slope, output=self.output * slope, bias=self.bias * slope + bias)


@dataclass(frozen=True, slots=True)
class Lists:
    """The candidates of many questions, one question after another."""

    names: Sequence[str]
    rows: Floats
    wanted: Floats
    """By row, its weight as a useful page."""
    handicap: Floats
    """By row, log-odds added in training, so that a page called useless counts for more than one never judged."""
    sizes: Ints

    def loss(self, odds: Floats) -> tuple[float, Floats]:
        """How unlikely a softmax over each list makes its useful pages, and the gradient of that."""
        starts, odds = np.cumsum(self.sizes) - self.sizes, odds + self.handicap
        odds = odds - np.repeat(np.maximum.reduceat(odds, starts), self.sizes)
        odds = odds - np.repeat(np.log(np.add.reduceat(np.exp(odds), starts)), self.sizes)
        mass = np.repeat(np.add.reduceat(self.wanted, starts), self.sizes)
        return -float((self.wanted * odds).sum(dtype=np.float64)), np.exp(odds) * mass - self.wanted


def fit_ranker(lists: Lists, units: int, penalty: float) -> Network:
    """A correction to the column `prior`. The penalty pulls it toward none, so few labels change little."""
    mean, spread = lists.rows.mean(axis=0), lists.rows.std(axis=0) + np.float32(0.1)
    rows, width = (lists.rows - mean) / spread, len(lists.names)
    prior = np.array([name == inputs.PRIOR for name in lists.names], np.float32)
    base, cuts = lists.rows @ prior, np.cumsum([width, width * units, units])
    penalties = np.concatenate([np.full(width, penalty), np.full((width + 2) * units, penalty * _HIDDEN_PENALTY)])

    def parts(flat: Any) -> tuple[Floats, Floats, Floats, Floats]:
        linear, hidden, offsets, output = np.split(flat.astype(np.float32), cuts)
        return linear, hidden.reshape(width, units), offsets, output

    def objective(flat: Any) -> tuple[float, Any]:
        linear, hidden, offsets, output = parts(flat)
        active = np.tanh(rows @ hidden + offsets)
        loss, slope = lists.loss(base + rows @ linear + active @ output)
        inner = slope[:, None] * output * (1 - active * active)
        gradient = np.concatenate([slope @ rows, (rows.T @ inner).ravel(), inner.sum(axis=0), slope @ active])
        return loss + float(penalties @ flat**2) / 2, gradient + penalties * flat

    start = np.concatenate([np.zeros(width), np.random.default_rng(0).normal(0, 0.1, (width + 2) * units)])
    best = minimize(objective, start, jac=True, method="L-BFGS-B", options={"maxiter": _STEPS}).x
    linear, hidden, offsets, output = parts(best)
    linear, hidden = linear / spread, hidden / spread[:, None]
    return Network(lists.names, linear + prior, -float(mean @ linear), hidden, offsets - mean @ hidden, output)


def fit_chance(names: Sequence[str], rows: Floats, chance: Floats) -> Network:
    """A logistic regression whose targets may lie between 0 and 1."""
    some = chance > 0
    doubled, weights = np.concatenate([rows[some], rows]), np.concatenate([chance[some], 1 - chance])
    fitted = LogisticRegression(solver="newton-cholesky").fit(
        doubled.astype(np.float64), np.arange(len(doubled)) < some.sum(), sample_weight=weights
    )
    none = np.zeros(0, np.float32)
    return Network(
        names, fitted.coef_[0].astype(np.float32), float(fitted.intercept_[0]), none.reshape(len(names), 0), none, none
    )


def export(heads: Mapping[str, Network], card: Mapping[str, Any]) -> bytes:
    """One graph, with an input and an output for each head. The card travels in its metadata."""
    nodes, weights, sources, results = [], [], [], []
    for name, head in heads.items():
        values = {"linear": head.linear[:, None], "bias": np.array([head.bias])}
        steps = [("Gemm", ["input", "linear", "bias"], "sum")]
        if len(head.output):
            values |= {"hidden": head.hidden, "offsets": head.offsets, "output": head.output[:, None]}
            steps += [("Gemm", ["input", "hidden", "offsets"], "inner"), ("Tanh", ["inner"], "active")]
            steps += [("Gemm", ["active", "output", "sum"], "total")]
        weights += [numpy_helper.from_array(value.astype(np.float32), f"{name}_{key}") for key, value in values.items()]
        nodes += [helper.make_node(op, [f"{name}_{i}" for i in ins], [f"{name}_{out}"]) for op, ins, out in steps]
        nodes.append(helper.make_node("Identity", [f"{name}_{steps[-1][2]}"], [name]))
        sources.append(helper.make_tensor_value_info(f"{name}_input", TensorProto.FLOAT, [None, len(head.names)]))
        results.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, 1]))
    graph = helper.make_graph(nodes, "selector", sources, results, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION)
    columns = {name: list(head.names) for name, head in heads.items()}
    helper.set_model_props(model, {CARD_KEY: json.dumps({**card, "columns": columns, "basis": basis()})})
    checker.check_model(model)
    return bytes(model.SerializeToString())
