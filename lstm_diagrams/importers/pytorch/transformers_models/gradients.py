"""Differentiate a transformers model's prediction by the output of the traced cell."""

from typing import Any

import torch

from lstm_diagrams.importers.pytorch.call_recording import prepare_call
from lstm_diagrams.importers.pytorch.model_call import ModelCall, SampleLocation, find_first_tensor
from lstm_diagrams.importers.pytorch.transformers_models.layers import SelectedHead
from lstm_diagrams.importers.pytorch.transformers_models.recording import RecordedSequence
from lstm_diagrams.runtime.prediction import DirectionSeed, GradientSeeds


def compute_seeds(
    call: ModelCall, selected: SelectedHead, sequence: RecordedSequence, location: SampleLocation, output_index: int
) -> GradientSeeds | None:
    """Return the gradient of entry `output_index` by the cell's output, or None if several calls share the run."""
    probes: list[torch.Tensor] = []

    def add_probe(value: Any) -> Any:
        """Add a zero tensor, whose gradient is that of `value` or of its first element."""
        if isinstance(value, tuple):
            return add_probe(value[0]), *value[1:]
        probes.append(torch.zeros_like(value, requires_grad=True))
        return value + probes[-1]

    _, module, architecture = selected.layer
    with prepare_call(call.net, call.args, call.kwargs) as ((args, kwargs), _), torch.enable_grad():
        if child_name := architecture.output_key.rpartition(".")[0]:
            hook = module.get_submodule(child_name).register_forward_pre_hook(lambda _, inputs: add_probe(inputs))
        else:
            hook = module.register_forward_hook(lambda _, __, result: add_probe(result))
        with hook:
            entry = find_first_tensor(call.net(*args, **kwargs))[location.output_index].flatten()[output_index]
        if len(probes) > 1:  # a later call's gradient would also pass through the cache
            return None
        (gradient,) = torch.autograd.grad(entry, probes, materialize_grads=True)
    output_gradient = selected.read_output(gradient[call.sample])[sequence.kept] * sequence.output_factor
    return {(0, 0): DirectionSeed(output_gradient, {})}
