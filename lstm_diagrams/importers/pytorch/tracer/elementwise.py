"""The elementwise ATen operations, as signals."""

from collections.abc import Callable, Mapping
from typing import Any

from lstm_diagrams.importers.pytorch.tracer.signals import (
    Signal,
    add_signals,
    call_function,
    create_number,
    divide_signals,
    multiply_signals,
    subtract_signals,
)

# The signal of an argument, be it a tensor or a number, or None if the argument is absent.
type Arguments = Callable[[str], Any]

# By ATen name: our function, and the arguments that are its settings.
_FUNCTIONS = {
    **{
        name: (name,) for name in ("sigmoid", "tanh", "relu", "exp", "log", "sqrt", "abs", "sin", "cos", "silu", "mish")
    },
    "hardswish": ("hard_silu",),
    "log_sigmoid_forward": ("log_sigmoid",),
    "leaky_relu": ("leaky_relu", "negative_slope"),
    "threshold": ("threshold", "threshold", "value"),
    "celu": ("celu", "alpha"),
    "softshrink": ("soft_shrink", "lambd"),
    "hardshrink": ("hard_shrink", "lambd"),
}
_SELU_SCALE = 1.0507009873554805


def _lower_clamp(value: Signal, low: Signal | None, high: Signal | None) -> Signal:
    if low and high and low.kind == high.kind == "number":
        bounds = (low.settings[0], high.settings[0])
        if function := {(-1.0, 1.0): "hard_tanh", (0.0, 6.0): "relu6"}.get(bounds):
            return call_function(function, value)
        return call_function("clip", value, settings=bounds)
    if low:
        value = call_function("relu", value) if low.is_number(0) else call_function("max", value, low)
    return call_function("min", value, high) if high else value


def _lower_lerp(start: Signal, end: Signal, weight: Signal) -> Signal:
    complement = subtract_signals(create_number(1), weight)
    return add_signals(multiply_signals(complement, start), multiply_signals(weight, end))


def _lower_softplus(get: Arguments) -> Signal:
    return divide_signals(call_function("softplus", multiply_signals(get("beta"), get("self"))), get("beta"))


def _lower_elu(get: Arguments) -> Signal:
    if get("scale").is_number(_SELU_SCALE):
        return call_function("selu", get("self"))
    return call_function("elu", get("self"), settings=get("alpha").settings)


def _scale_other(get: Arguments) -> Signal:
    return multiply_signals(get("alpha"), get("other"))


_RULES: Mapping[str, Callable[[Arguments], Signal]] = {
    "add": lambda get: add_signals(get("self"), _scale_other(get)),
    "sub": lambda get: subtract_signals(get("self"), _scale_other(get)),
    "rsub": lambda get: subtract_signals(get("other"), multiply_signals(get("alpha"), get("self"))),
    "neg": lambda get: add_signals(get("self"), signs=[-1]),
    "mul": lambda get: multiply_signals(get("self"), get("other")),
    "div": lambda get: divide_signals(get("self"), get("other")),
    "reciprocal": lambda get: divide_signals(create_number(1), get("self")),
    "rsqrt": lambda get: divide_signals(create_number(1), call_function("sqrt", get("self"))),
    "pow": lambda get: Signal("power", [get("self"), get("exponent")]),
    "log1p": lambda get: call_function("log", add_signals(create_number(1), get("self"))),
    "expm1": lambda get: subtract_signals(call_function("exp", get("self")), create_number(1)),
    "addcmul": lambda get: add_signals(get("self"), multiply_signals(get("value"), get("tensor1"), get("tensor2"))),
    "addcdiv": lambda get: add_signals(
        get("self"), multiply_signals(get("value"), divide_signals(get("tensor1"), get("tensor2")))
    ),
    "lerp": lambda get: _lower_lerp(get("self"), get("end"), get("weight")),
    "where": lambda get: _lower_lerp(get("other"), get("self"), get("condition")),
    "masked_fill": lambda get: _lower_lerp(get("self"), get("value"), get("mask")),
    "maximum": lambda get: call_function("max", get("self"), get("other")),
    "minimum": lambda get: call_function("min", get("self"), get("other")),
    "clamp": lambda get: _lower_clamp(get("self"), get("min"), get("max")),
    "clamp_min": lambda get: _lower_clamp(get("self"), get("min"), None),
    "clamp_max": lambda get: _lower_clamp(get("self"), None, get("max")),
    "hardtanh": lambda get: _lower_clamp(get("self"), get("min_val"), get("max_val")),
    "hardsigmoid": lambda get: call_function("hard_sigmoid", get("self"), settings=(1 / 6, 0.5)),
    "softplus": _lower_softplus,
    "elu": _lower_elu,
    "gelu": lambda get: call_function("gelu", get("self")),
}


def lower_elementwise(name: str, settings: Mapping[str, Any], get: Arguments) -> Signal | None:
    """Return the result of the ATen operation `name`, or None if the equation language lacks it."""
    if settings.get("rounding_mode") or settings.get("approximate", "none") != "none":
        return None
    if name in _FUNCTIONS:
        function, *keys = _FUNCTIONS[name]
        return call_function(function, get("self"), settings=[settings[key] for key in keys])
    return _RULES[name](get) if name in _RULES else None
