"""The rows of the table of operations that take one signal: activations and other functions."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from lstm_diagrams.ir.operation_spec import Operation

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _define_function(
    latex: str,
    compute: Callable[..., Any],
    derivative: Callable[..., Any],
    settings: Mapping[str, float | None] = {},
    **fields: Any,
) -> Operation:
    return Operation(latex, compute, (derivative,), settings, **fields)


def _compute_sigmoid(np: Any, v: Any) -> Any:
    return 1 / (1 + np.exp(-v))


def _compute_softplus(np: Any, v: Any) -> Any:
    return np.logaddexp(v, 0)


def _clip(np: Any, v: Any, lo: float, hi: float) -> Any:
    return np.minimum(np.maximum(v, lo), hi)


def _compute_elu(np: Any, v: Any, alpha: float) -> Any:
    return np.where(v > 0, v, alpha * np.expm1(np.minimum(v, 0)))


def _compute_normal_cdf(np: Any, v: Any) -> Any:
    return np.vectorize(math.erfc, otypes="d")(-v / math.sqrt(2)) / 2


def _compute_mish_derivative(np: Any, v: Any) -> Any:
    soft = _compute_softplus(np, v)
    return np.tanh(soft) + v * _compute_sigmoid(np, v) / np.cosh(soft) ** 2


def _compute_softmax(np: Any, v: Any) -> Any:
    powers = np.exp(v - v.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def _subtract_weighted_mean(up: Any, weights: Any) -> Any:
    """Return `up` minus its mean weighted by `weights`. An all-ones `up` gives exact zeros, without rounding error."""
    return up - (up * weights).sum(axis=-1, keepdims=True) / weights.sum(axis=-1, keepdims=True)


def _compute_sparsemax(np: Any, v: Any) -> Any:
    """Return the Euclidean projection of `v` onto the probability simplex (Martins and Astudillo 2016)."""
    v = v - v.max(axis=-1, keepdims=True)
    candidates = (-np.sort(-v).cumsum(axis=-1) - 1) / np.arange(1, v.shape[-1] + 1, dtype=v.dtype)
    return np.maximum(v - candidates.max(axis=-1, keepdims=True), 0)


# In a derivative, `up` is the upstream gradient, `v` the operand and `y` the result. Those of sigmoid and tanh use `v`:
# y * (1 - y) would round to zero long before the derivative does.
FUNCTIONS = {
    "sigmoid": _define_function(
        r"\sigma",
        _compute_sigmoid,
        lambda np, up, v, y: up * y * _compute_sigmoid(np, -v),
        can_gate=True,
        kernels=(("negative",), ("exp",), ("add", 1.0), ("reciprocal",)),
    ),
    "tanh": _define_function(
        r"\tanh", lambda np, v: np.tanh(v), lambda np, up, v, y: up / np.cosh(v) ** 2, kernels=(("tanh",),)
    ),
    "relu": _define_function(r"\mathrm{ReLU}", lambda np, v: np.maximum(v, 0), lambda np, up, v, y: up * (v > 0)),
    "identity": _define_function(r"\mathrm{id}", lambda np, v: v, lambda np, up, v, y: up, kernels=(("positive",),)),
    "exp": _define_function(
        r"\exp", lambda np, v: np.exp(v), lambda np, up, v, y: up * y, can_gate=True, kernels=(("exp",),)
    ),
    "log": _define_function(
        r"\log",
        lambda np, v: np.log(v),
        lambda np, up, v, y: up / v,
        nan_cause="the logarithm of a negative number",
        kernels=(("log",),),
    ),
    "sqrt": _define_function(
        r"\mathrm{sqrt}",
        lambda np, v: np.sqrt(v),
        lambda np, up, v, y: up / (2 * y),
        nan_cause="the square root of a negative number",
        latex_template=r"\sqrt{#1}",
    ),
    "abs": _define_function(
        r"\mathrm{abs}", lambda np, v: np.abs(v), lambda np, up, v, y: up * np.sign(v), latex_template="|#1|"
    ),
    "sin": _define_function(r"\mathrm{sin}", lambda np, v: np.sin(v), lambda np, up, v, y: up * np.cos(v)),
    "cos": _define_function(r"\mathrm{cos}", lambda np, v: np.cos(v), lambda np, up, v, y: -up * np.sin(v)),
    "softmax": _define_function(
        r"\mathrm{softmax}", _compute_softmax, lambda np, up, v, y: y * _subtract_weighted_mean(up, y), mixes_units=True
    ),
    "log_softmax": _define_function(
        r"\mathrm{logsoftmax}",
        lambda np, v: v - np.logaddexp.reduce(v, axis=-1, keepdims=True),
        lambda np, up, v, y: up - np.exp(y) * up.sum(axis=-1, keepdims=True),
        mixes_units=True,
    ),
    "sparsemax": _define_function(
        r"\mathrm{sparsemax}",
        _compute_sparsemax,
        lambda np, up, v, y: (y > 0) * _subtract_weighted_mean(up, y > 0),
        mixes_units=True,
    ),
    "clip": _define_function(
        r"\mathrm{clip}",
        _clip,
        lambda np, up, v, y, lo, hi: up * ((v > lo) & (v < hi)),
        {"lo": None, "hi": None},
        settings_rule=(lambda lo, hi: lo <= hi, "it needs the lower bound first."),
    ),
    "hard_sigmoid": _define_function(
        r"\sigma_{\mathrm{hard}}",
        lambda np, v, slope, offset: _clip(np, slope * v + offset, 0, 1),
        lambda np, up, v, y, slope, offset: up * slope * ((y > 0) & (y < 1)),
        {"slope": None, "offset": 0.5},
        can_gate=True,
    ),
    "sparse_sigmoid": _define_function(
        r"\sigma_{\mathrm{sparse}}",
        lambda np, v: _clip(np, (v + 1) / 2, 0, 1),
        lambda np, up, v, y: up * (np.abs(v) < 1) / 2,
        can_gate=True,
    ),
    "log_sigmoid": _define_function(
        r"\log\sigma", lambda np, v: -_compute_softplus(np, -v), lambda np, up, v, y: up * _compute_sigmoid(np, -v)
    ),
    "hard_tanh": _define_function(
        r"\tanh_{\mathrm{hard}}", lambda np, v: _clip(np, v, -1, 1), lambda np, up, v, y: up * (np.abs(v) < 1)
    ),
    "scaled_tanh": _define_function(
        r"\tanh_{\mathrm{scaled}}",
        lambda np, v, alpha, beta: alpha * np.tanh(beta * v),
        lambda np, up, v, y, alpha, beta: up * alpha * beta / np.cosh(beta * v) ** 2,
        {"alpha": None, "beta": None},
    ),
    "affine": _define_function(
        r"\mathrm{affine}",
        lambda np, v, alpha, beta: alpha * v + beta,
        lambda np, up, v, y, alpha, beta: up * alpha,
        {"alpha": None, "beta": None},
    ),
    "relu6": _define_function(
        r"\mathrm{ReLU6}", lambda np, v: _clip(np, v, 0, 6), lambda np, up, v, y: up * ((v > 0) & (v < 6))
    ),
    "leaky_relu": _define_function(
        r"\mathrm{LReLU}",
        lambda np, v, alpha: np.where(v > 0, v, alpha * v),
        lambda np, up, v, y, alpha: up * np.where(v > 0, 1, alpha),
        {"alpha": None},
    ),
    "thresholded_relu": _define_function(
        r"\mathrm{TReLU}",
        lambda np, v, alpha: np.where(v <= alpha, 0, v),
        lambda np, up, v, y, alpha: up * (v > alpha),
        {"alpha": 1},
    ),
    "threshold": _define_function(
        r"\mathrm{threshold}",
        lambda np, v, threshold, value: np.where(v <= threshold, value, v),
        lambda np, up, v, y, threshold, value: up * (v > threshold),
        {"threshold": None, "value": None},
    ),
    "elu": _define_function(
        r"\mathrm{ELU}",
        _compute_elu,
        lambda np, up, v, y, alpha: up * np.where(v > 0, 1, alpha * np.exp(v)),
        {"alpha": 1},
    ),
    "selu": _define_function(
        r"\mathrm{SELU}",
        lambda np, v: _SELU_SCALE * _compute_elu(np, v, _SELU_ALPHA),
        lambda np, up, v, y: up * _SELU_SCALE * np.where(v > 0, 1, _SELU_ALPHA * np.exp(v)),
    ),
    "celu": _define_function(
        r"\mathrm{CELU}",
        lambda np, v, alpha: np.where(v > 0, v, alpha * np.expm1(np.minimum(v, 0) / alpha)),
        lambda np, up, v, y, alpha: up * np.exp(np.minimum(v, 0) / alpha),
        {"alpha": 1},
    ),
    "gelu": _define_function(
        r"\mathrm{GELU}",
        lambda np, v: v * _compute_normal_cdf(np, v),
        lambda np, up, v, y: up * (_compute_normal_cdf(np, v) + v * np.exp(-v * v / 2) / math.sqrt(math.tau)),
    ),
    "silu": _define_function(
        r"\mathrm{SiLU}",
        lambda np, v: v * _compute_sigmoid(np, v),
        lambda np, up, v, y: up * (_compute_sigmoid(np, v) + y * _compute_sigmoid(np, -v)),
    ),
    "hard_silu": _define_function(
        r"\mathrm{SiLU}_{\mathrm{hard}}",
        lambda np, v: v * _clip(np, v / 6 + 0.5, 0, 1),
        lambda np, up, v, y: up * np.where(np.abs(v) < 3, v / 3 + 0.5, v > 0),
    ),
    "mish": _define_function(
        r"\mathrm{mish}",
        lambda np, v: v * np.tanh(_compute_softplus(np, v)),
        lambda np, up, v, y: up * _compute_mish_derivative(np, v),
    ),
    "softplus": _define_function(
        r"\mathrm{softplus}", _compute_softplus, lambda np, up, v, y: up * _compute_sigmoid(np, v)
    ),
    "squareplus": _define_function(
        r"\mathrm{squareplus}",
        lambda np, v, b: (v + np.sqrt(v * v + b)) / 2,
        lambda np, up, v, y, b: up * y / np.sqrt(v * v + b),
        {"b": 4},
    ),
    "sparse_plus": _define_function(
        r"\mathrm{sparseplus}",
        lambda np, v: np.where(v >= 1, v, (_clip(np, v, -1, 1) + 1) ** 2 / 4),
        lambda np, up, v, y: up * _clip(np, (v + 1) / 2, 0, 1),
    ),
    "softsign": _define_function(
        r"\mathrm{softsign}", lambda np, v: v / (1 + np.abs(v)), lambda np, up, v, y: up / (1 + np.abs(v)) ** 2
    ),
    "tanh_shrink": _define_function(
        r"\mathrm{tanhshrink}", lambda np, v: v - np.tanh(v), lambda np, up, v, y: up * np.tanh(v) ** 2
    ),
    "soft_shrink": _define_function(
        r"\mathrm{softshrink}",
        lambda np, v, threshold: v - _clip(np, v, -threshold, threshold),
        lambda np, up, v, y, threshold: up * (np.abs(v) > threshold),
        {"threshold": 0.5},
    ),
    "hard_shrink": _define_function(
        r"\mathrm{hardshrink}",
        lambda np, v, threshold: np.where(np.abs(v) <= threshold, 0, v),
        lambda np, up, v, y, threshold: up * (np.abs(v) > threshold),
        {"threshold": 0.5},
    ),
}
