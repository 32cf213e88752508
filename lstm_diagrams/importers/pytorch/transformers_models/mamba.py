"""Mamba and Mamba-2. The cell's inputs are taken from the run after the block's convolution."""

import math
from typing import Any

from lstm_diagrams.importers.pytorch.transformers_models.architecture import (
    Activations,
    Architecture,
    CellVariant,
    Observation,
    convert_tensor,
    select_head,
)
from lstm_diagrams.ir.expression import make_call, make_number
from lstm_diagrams.runtime.layers import LayerDirection


def _read_mamba(mixer: Any, _: int) -> LayerDirection:
    sizes = {"s": mixer.time_step_rank, "B": mixer.ssm_state_size, "C": mixer.ssm_state_size}
    matrices = mixer.x_proj.weight.split(list(sizes.values()))
    weights = {f"W_{name}": matrix for name, matrix in zip(sizes, matrices, strict=True)}
    weights |= {"W_delta": mixer.dt_proj.weight, "b_delta": mixer.dt_proj.bias, "A_log": mixer.A_log, "D": mixer.D}
    return CellVariant("mamba").bind_weights(weights, sizes)


def _observe_mamba(mixer: Any, _: int, activations: Activations) -> Observation:
    gate = activations["in_proj.output"][:, mixer.intermediate_size :].float()
    return Observation({"x": convert_tensor(activations["x_proj.input"])}, convert_tensor(gate * gate.sigmoid()))


def _read_mamba2(mixer: Any, head: int) -> LayerDirection:
    variant = CellVariant("mamba2")
    for signal, role in (("v", "value"), ("B", "key"), ("C", "query")):
        variant.replace_with_input(signal, role)
    for function, limit in zip(("max", "min"), mixer.time_step_limit, strict=True):
        if 0 < limit < math.inf:
            variant.equations["delta"] = make_call(function, variant.equations["delta"], make_number(limit))
    bias = mixer.dt_bias if mixer.in_proj.bias is None else mixer.dt_bias + mixer.in_proj.bias[-mixer.num_heads :]
    tensors = {"W_delta": mixer.in_proj.weight[-mixer.num_heads :], "b_delta": bias, "A_log": mixer.A_log, "D": mixer.D}
    weights = {name: select_head(tensor, head, mixer.num_heads) for name, tensor in tensors.items()}
    return variant.bind_weights(weights, {"v": mixer.head_dim, "B": mixer.ssm_state_size, "C": mixer.ssm_state_size})


def _observe_mamba2(mixer: Any, head: int, activations: Activations) -> Observation:
    projected = activations["in_proj.output"][:, mixer.intermediate_size : -mixer.num_heads]
    # The mixer passes the weights of conv1d to a kernel, so no hook sees the result.
    convolved = mixer.act(mixer.conv1d(projected.T)[:, : len(projected)]).T
    if (mask := activations.get("attention_mask")) is not None:
        convolved = convolved * mask[:, None]
    v, B, C = convolved.split([mixer.intermediate_size, *[mixer.n_groups * mixer.ssm_state_size] * 2], -1)
    group = head * mixer.n_groups // mixer.num_heads
    inputs = {
        "x": activations["in_proj.input"],
        "v": select_head(v, head, mixer.num_heads, -1),
        "B": select_head(B, group, mixer.n_groups, -1),
        "C": select_head(C, group, mixer.n_groups, -1),
    }
    return Observation({name: convert_tensor(tensor) for name, tensor in inputs.items()})


MAMBA = Architecture(
    "mamba",
    "MambaMixer",
    "mamba",
    ("in_proj.output", "x_proj.input", "attention_mask"),
    "out_proj.input",
    lambda _: 1,
    _read_mamba,
    _observe_mamba,
)
MAMBA2 = Architecture(
    "mamba2",
    "Mamba2Mixer",
    "mamba2",
    ("in_proj.input", "in_proj.output", "attention_mask"),
    "norm.input",
    lambda mixer: mixer.num_heads,
    _read_mamba2,
    _observe_mamba2,
)
