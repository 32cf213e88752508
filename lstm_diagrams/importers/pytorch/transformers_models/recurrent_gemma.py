"""RecurrentGemma's RG-LRU. Its gates are block-diagonal, so each head is a cell of its own."""

from typing import Any

from lstm_diagrams.importers.pytorch.transformers_models.architecture import (
    Activations,
    Architecture,
    CellVariant,
    Observation,
    convert_tensor,
    select_head,
)
from lstm_diagrams.ir.expression import make_number, make_power, make_previous, make_product, make_reference
from lstm_diagrams.runtime.layers import LayerDirection


def _read_direction(module: Any, head: int) -> LayerDirection:
    variant = CellVariant("rg-lru")
    # At position 0 the module drops the state and does not scale the input.
    variant.inputs.append("mask")
    for term in (make_previous("h"), make_power(make_reference("a"), make_number(2))):
        variant.substitute_expression("h", term, make_product(make_reference("mask"), term))
    weights = {
        "W_a": module.recurrent_gate_weight[head].T,
        "b_a": module.recurrent_gate_bias[head],
        "W_x": module.input_gate_weight[head].T,
        "b_x": module.input_gate_bias[head],
        "Lambda": -select_head(module.recurrent_param, head, module.num_attention_heads),  # log σ(-p) = -softplus(p)
    }
    return variant.bind_weights(weights, {"mask": 1})


def _read_observation(module: Any, head: int, activations: Activations) -> Observation:
    x = select_head(activations["activations"], head, module.num_attention_heads, -1)
    mask = activations["position_ids"][:, None] != 0
    return Observation({"x": convert_tensor(x), "mask": convert_tensor(mask)})


RECURRENT_GEMMA = Architecture(
    "recurrent_gemma",
    "RecurrentGemmaRglru",
    "rg-lru",
    ("activations", "position_ids"),
    "output",
    lambda module: module.num_attention_heads,
    _read_direction,
    _read_observation,
)
