"""xLSTM's mLSTM layer. Unlike the paper's cell, it scales q, caps the gates and normalises each head's output."""

from typing import Any

from lstm_diagrams.importers.pytorch.transformers_models.architecture import (
    Activations,
    Architecture,
    CellVariant,
    Observation,
    convert_tensor,
    select_head,
)
from lstm_diagrams.ir.expression import (
    Expression,
    make_call,
    make_matmul,
    make_number,
    make_product,
    make_quotient,
    make_reference,
    make_sum,
)
from lstm_diagrams.runtime.layers import LayerDirection


def _list_projections(layer: Any) -> dict[str, tuple[Any, Any]]:
    """Return the weight and the bias, for all heads, of q, k, v, o, i and f."""
    if layer.config.weight_mode == "single":
        linears = (layer.q, layer.k, layer.v, layer.ogate_preact, layer.igate_preact, layer.fgate_preact)
        return {name: (linear.weight, linear.bias) for name, linear in zip("qkvoif", linears, strict=True)}
    projections: dict[str, tuple[Any, Any]] = {}
    for linear, names, sizes in (
        (layer.qkv_opreact, "qkvo", [layer.qk_dim, layer.qk_dim, layer.v_dim, layer.v_dim]),
        (layer.ifgate_preact, "if", [layer.config.num_heads] * 2),
    ):
        biases = [None] * len(names) if linear.bias is None else linear.bias.split(sizes)
        projections |= dict(zip(names, zip(linear.weight.split(sizes), biases, strict=True), strict=True))
    return projections


def _make_projection(name: str) -> Expression:
    return make_sum(make_matmul(make_reference(f"W_{name}"), make_reference("x")), make_reference(f"b_{name}"))


def _cap_gates(variant: CellVariant, cap: float) -> None:
    z, limit = make_reference("z"), make_number(cap)
    variant.blocks["softcap"] = ("z",), make_product(limit, make_call("tanh", make_quotient(z, limit)))
    for signal, gate in (("a", "i"), ("g", "f")):
        variant.substitute_expression(signal, _make_projection(gate), make_call("softcap", _make_projection(gate)))


def _read_direction(layer: Any, head: int) -> LayerDirection:
    config, norm, variant = layer.config, layer.multihead_norm, CellVariant("mlstm")
    key_size = layer.qk_dim // config.num_heads
    variant.constants |= {"d": float(key_size), "epsilon": float(config.eps)}
    variant.equations["q"] = make_quotient(_make_projection("q"), make_call("sqrt", make_reference("d")))
    variant.equations["k"] = _make_projection("k")
    if config.gate_soft_cap is not None:
        _cap_gates(variant, config.gate_soft_cap)
    output_gate, readout = variant.equations["h"].operands
    numerator, denominator = readout.operands
    readout = make_quotient(numerator, make_sum(denominator, make_reference("epsilon")))
    normalised = make_product(make_reference("p_h"), make_call("layer_norm", readout, settings=(norm.eps,)))
    variant.equations["h"] = make_product(output_gate, make_sum(normalised, make_reference("b_h")))
    tensors = {"p_h": norm.weight, "b_h": norm.bias}
    for name, (weight, bias) in _list_projections(layer).items():
        tensors |= {f"W_{name}": weight, f"b_{name}": bias}
    weights = {name: select_head(tensor, head, config.num_heads) for name, tensor in tensors.items()}
    return variant.bind_weights(weights, {"k": key_size, "q": key_size})


def _read_observation(_layer: Any, _head: int, activations: Activations) -> Observation:
    return Observation({"x": convert_tensor(activations["x"])})


XLSTM = Architecture(
    "xlstm",
    "xLSTMLayer",
    "mlstm",
    ("x",),
    "out_proj.input",
    lambda layer: layer.config.num_heads,
    _read_direction,
    _read_observation,
)
