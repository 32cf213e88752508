"""Differentiate a PyTorch model's prediction by its input and by the results of its recurrent modules."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import PackedSequence
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only

from lstm_diagrams.common.errors import Error
from lstm_diagrams.importers.pytorch.call_recording import ModuleRecording, SequenceCall, prepare_call
from lstm_diagrams.importers.pytorch.live_tensors import copy_to_numpy
from lstm_diagrams.importers.pytorch.model_call import ModelCall, SampleLocation, SeedFunction, find_first_tensor
from lstm_diagrams.importers.sample_output import find_dependent_index, find_index_by_shape
from lstm_diagrams.runtime.layers import Array
from lstm_diagrams.runtime.prediction import DirectionSeed, PredictionGradient

type RecordedRun = tuple[ModuleRecording, Sequence[SequenceCall]]


class _ProbeSet:
    """Adds a zero tensor to intermediate values. The gradient of that probe is the gradient of the value."""

    def __init__(self) -> None:
        self.probes: list[torch.Tensor] = []
        self.module_calls: dict[int, list[tuple[Any, Any]]] = defaultdict(list)  # by module id: input, result probes
        self.embedded: list[torch.Tensor] = []

    def add_probe(self, tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_floating_point():
            return tensor
        self.probes.append(torch.zeros_like(tensor, requires_grad=True))
        return tensor + self.probes[-1]

    def wrap_forward(self, module: Any) -> Callable[..., Any]:
        forward = module.forward

        def probe_forward(*arguments: Any, **keywords: Any) -> Any:
            result, start = forward(*arguments, **keywords), len(self.probes)
            result = tree_map_only(torch.Tensor, self.add_probe, result)
            probes = iter(self.probes[start:])
            structure = tree_map_only(torch.Tensor, lambda t: next(probes) if t.is_floating_point() else t, result)
            self.module_calls[id(module)].append((tree_leaves((arguments, keywords), _is_packed)[0], structure))
            return result

        return probe_forward

    def probe_embedding(self, module: Any, _: Any, result: Any) -> Any:
        if not isinstance(module, torch.nn.Embedding):
            return None
        result = self.add_probe(result)
        self.embedded.append(self.probes[-1])
        return result


def _is_packed(value: Any) -> bool:
    return isinstance(value, PackedSequence)


def differentiate_prediction(
    call: ModelCall,
    location: SampleLocation,
    runs: Sequence[RecordedRun],
    compute_seeds: SeedFunction | None,
    output_index: int,
) -> PredictionGradient:
    """Run `call` with autograd, and return the gradients of the prediction's entry `output_index`.

    `runs` is the traced stack of built-in modules, and is empty for a custom cell.
    """
    probe_set = _ProbeSet()
    with prepare_call(call.net, call.args, call.kwargs) as (arguments, _), ExitStack() as exit_stack:
        exit_stack.enter_context(torch.enable_grad())
        exit_stack.enter_context(torch.backends.cudnn.flags(enabled=False))  # it has no backward pass in eval mode
        exit_stack.enter_context(torch.nn.modules.module.register_module_forward_hook(probe_set.probe_embedding))
        for module in dict.fromkeys(recording.module for recording, _ in runs):
            is_wrapped = "forward" in vars(module)  # then `prepare_call` restores the attribute
            module.forward = probe_set.wrap_forward(module)
            if not is_wrapped:
                exit_stack.callback(vars(module).pop, "forward", None)
        (args, kwargs), input_probe, input_values = _probe_input(arguments, probe_set)
        output = find_first_tensor(call.net(*args, **kwargs))
        if not getattr(output, "requires_grad", False):
            raise Error(
                "the model's output has no gradient: requires_grad is False, as when it passes through argmax, "
                "detach, no_grad or NumPy. Capture a callable that returns the scores as a tensor.",
                "output_index",
            )
        entry = output[location.output_index].flatten()[output_index]
        values = torch.autograd.grad(entry, probe_set.probes, materialize_grads=True)
    gradients = dict(zip(map(id, probe_set.probes), values, strict=True))

    def read_gradients(probes: Any) -> Any:
        return tree_map_only(torch.Tensor, lambda probe: gradients.get(id(probe), probe), probes)

    seeds: dict[tuple[int, int], DirectionSeed] = {}
    for layer_index, layer_seeds in enumerate(
        layer_seeds for run in runs for layer_seeds in _list_seeds(run, probe_set, read_gradients)
    ):
        seeds |= {(layer_index, index): seed for index, seed in enumerate(layer_seeds)}
    model_input = None
    if input_probe is not None:
        model_input = copy_to_numpy(find_first_tensor(read_gradients(input_probe)))[location.input_index]
        input_values = input_values[location.input_index]
    elif probe_set.embedded:
        model_input = _select_embedded_sample(read_gradients(probe_set.embedded), location, call.sample)
    all_seeds = compute_seeds(location, output_index) if compute_seeds else seeds or None
    return PredictionGradient(output_index, entry.item(), all_seeds, model_input, input_values)


def _probe_input(arguments: Any, probe_set: _ProbeSet) -> tuple[Any, Any, Any]:
    """Return the arguments with a probe on the model's own input, that probe, and the input's values.

    The input is the first tensor that is not a vector of lengths. Token ids get no probe.
    """
    leaves, structure = tree_flatten(arguments, _is_packed)
    tensors = {index: leaf.data if _is_packed(leaf) else leaf for index, leaf in enumerate(leaves)}
    indices = [index for index, tensor in tensors.items() if isinstance(tensor, torch.Tensor)]
    index = min(indices, key=lambda index: tensors[index].ndim < 2, default=None)
    if index is None or not tensors[index].is_floating_point():
        return arguments, None, None
    leaf, probed, probe = leaves[index], probe_set.add_probe(tensors[index]), probe_set.probes[-1]
    if _is_packed(leaf):
        probed, probe = leaf._replace(data=probed), leaf._replace(data=probe)
    return (
        structure.unflatten([*leaves[:index], probed, *leaves[index + 1 :]]),
        probe,
        copy_to_numpy(find_first_tensor(leaf)),
    )


def _select_embedded_sample(gradients: Sequence[Any], location: SampleLocation, sample: int) -> Array | None:
    """Return the steps × features embedding gradient of `sample`, or None if its index cannot be determined.

    Only `gradients[0]` is used, unless each entry of `gradients` covers one step.
    """
    is_stepwise = all(gradient.shape == gradients[0].shape for gradient in gradients) and len(gradients) > 1
    if is_stepwise and gradients[0].shape[:-1].numel() == location.batch_size:
        gradient = np.stack([copy_to_numpy(step).reshape(location.batch_size, -1) for step in gradients], 1)
    else:
        gradient = copy_to_numpy(gradients[0])
    if not location.input_index:
        return gradient.reshape(-1, gradient.shape[-1])
    index = find_dependent_index(gradient != 0, location.batch_size)
    index = index or find_index_by_shape(gradient.shape, location.batch_size, sample)
    return None if index is None else gradient[index]


def _list_seeds(
    run: RecordedRun, probe_set: _ProbeSet, read_gradients: Callable[[Any], Any]
) -> Iterator[list[DirectionSeed]]:
    """Yield, for each layer of the module of `run`, the backpropagation seed of each direction."""
    recording, calls = run
    # A recording brings the gradients of a call's results into the same layout as the results.
    gradient_recording = ModuleRecording(recording.name, recording.module)
    for x, probes in probe_set.module_calls[id(recording.module)]:
        gradient_recording.record_call([x], read_gradients(probes))
    gradients = [gradient_recording.calls[call.call_index].select_row(call.row) for call in calls]
    if isinstance(recording.module, torch.nn.RNNCellBase):  # its output and its final h are one tensor
        gradients = [gradient._replace(output=np.zeros_like(gradient.output)) for gradient in gradients]
    direction_count = len(recording.layers[0].directions)
    outputs = np.split(np.concatenate([gradient.output for gradient in gradients]), direction_count, axis=-1)
    last_steps = np.cumsum([len(call.x) for call in calls]) - 1
    for layer_index in range(len(recording.layers)):
        seeds = []
        for index, output in enumerate(outputs):
            row = layer_index * direction_count + index
            states = {
                0 if index else int(step): {name: s[row] for name, s in zip("hc", gradient.final, strict=False)}
                for step, gradient in zip(last_steps, gradients, strict=True)
            }
            seeds.append(DirectionSeed(output if layer_index == len(recording.layers) - 1 else None, states))
        yield seeds
