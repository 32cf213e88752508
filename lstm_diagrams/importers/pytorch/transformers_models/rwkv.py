"""RWKV-4's time mixing."""

from typing import Any

from lstm_diagrams.importers.pytorch.transformers_models.architecture import (
    Activations,
    Architecture,
    CellVariant,
    Observation,
    convert_tensor,
)
from lstm_diagrams.runtime.layers import LayerDirection


def _read_direction(attention: Any, _: int) -> LayerDirection:
    weights = {"p_w": attention.time_decay, "u": attention.time_first, "W_o": attention.output.weight}
    for name in ("receptance", "key", "value"):
        weights[f"W_{name[0]}"] = getattr(attention, name).weight
        weights[f"mu_{name[0]}"] = getattr(attention, f"time_mix_{name}").flatten()
    return CellVariant("rwkv4").bind_weights(weights)


def _read_observation(_attention: Any, _head: int, activations: Activations) -> Observation:
    return Observation({"x": convert_tensor(activations["hidden"])})


RWKV = Architecture(
    "rwkv", "RwkvSelfAttention", "rwkv4", ("hidden",), "output", lambda _: 1, _read_direction, _read_observation
)
