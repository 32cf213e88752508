"""Run a transformers model, and record what one head of one layer received and returned."""

import inspect
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from lstm_diagrams.common.errors import Error
from lstm_diagrams.importers.pytorch.call_recording import prepare_call
from lstm_diagrams.importers.pytorch.transformers_models.architecture import Activations
from lstm_diagrams.importers.pytorch.transformers_models.layers import RecurrentLayer, SelectedHead
from lstm_diagrams.importers.recorded_calls import check_agreement
from lstm_diagrams.runtime.layers import Array
from lstm_diagrams.runtime.model import Model
from lstm_diagrams.runtime.validation import resolve_index

_MISMATCH_HINT = (
    "Pass the whole sequence in one call, without the cache or state of an earlier call, "
    "to a model whose weights are neither quantized nor wrapped in adapters."
)


class RecordedSequence(NamedTuple):
    """One sample at one head, without its padding."""

    x: Array
    expected: Array  # the module's own value of the cell's output times `output_factor`
    output_factor: Array
    kept: list[bool]  # False for each padding step
    precision: str

    def check_output(self, output: Array, location: str) -> None:
        """Raise if the cell's `output` differs from the module's own."""
        scale = min(1.0, float(np.abs(self.expected).max())) or 1.0  # the tolerance is absolute below 1
        actual = output * self.output_factor
        check_agreement(actual / scale, self.expected / scale, location, self.precision, _MISMATCH_HINT)


class _ActivationRecorder:
    """Records a layer's tensors over all its calls, which `generate` or a long input splits in time."""

    def __init__(self, layer: RecurrentLayer) -> None:
        self._layer, self._keys = layer, {*layer.architecture.input_keys, layer.architecture.output_key}
        self._chunks: dict[str, list[Any]] = defaultdict(list)

    def attach_hooks(self, exit_stack: ExitStack) -> None:
        for child_name in {key.rpartition(".")[0] for key in self._keys}:
            module = self._layer.module.get_submodule(child_name)
            exit_stack.enter_context(
                module.register_forward_hook(partial(self._record_activations, child_name), with_kwargs=True)
            )

    def _record_activations(
        self, child_name: str, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any
    ) -> None:
        output = result[0] if isinstance(result, tuple) else result
        if child_name:
            tensors = {f"{child_name}.input": args[0], f"{child_name}.output": output}
        else:
            tensors = {**inspect.signature(module.forward).bind(*args, **kwargs).arguments, "output": output}
            if tensors.get("attention_mask") is None:
                tensors["attention_mask"] = output.new_ones(output.shape[:2])
        batch_size, step_count = output.shape[:2]
        for key in tensors.keys() & self._keys:
            tensor = tensors[key][:, -step_count:]  # a mask may include earlier calls
            self._chunks[key].append(tensor.expand(batch_size, *tensor.shape[1:]).clone())  # positions may be shared

    def split_samples(self, source: str) -> list[Activations]:
        if not self._chunks:
            raise Error(f"{source}: the model did not call '{self._layer.name}'. Choose a layer that it runs.", "layer")
        if len(batch_sizes := {len(chunk) for chunks in self._chunks.values() for chunk in chunks}) > 1:
            raise Error(
                f"{source}: '{self._layer.name}' ran on batches of different sizes, {sorted(batch_sizes)}. "
                f"{_MISMATCH_HINT}"
            )
        tensors = {key: torch.cat(chunks, 1) for key, chunks in self._chunks.items()}
        return [{key: tensor[row] for key, tensor in tensors.items()} for row in range(batch_sizes.pop())]


def record_sequences(
    net: Any, args: tuple[Any, ...], kwargs: dict[str, Any], selected: SelectedHead, sample: int | None, source: str
) -> tuple[Model, list[RecordedSequence]]:
    """Call `net`, and return the model of `selected` with the sequence of `sample`, or of every sample for None."""
    recorder = _ActivationRecorder(selected.layer)
    with prepare_call(net, args, kwargs) as ((args, kwargs), _), ExitStack() as exit_stack:
        recorder.attach_hooks(exit_stack)
        net(*args, **kwargs)
        samples = recorder.split_samples(source)
        if sample is not None:
            samples = [samples[resolve_index(sample, len(samples), "sample")]]
        model = selected.read_model(source)  # here, since RWKV rescales weights in eval mode
        return model, [_observe_sequence(selected, model, activations) for activations in samples]


def _observe_sequence(selected: SelectedHead, model: Model, activations: Activations) -> RecordedSequence:
    _, module, architecture = selected.layer
    inputs, factor = architecture.observe(module, selected.head, activations)
    expected = selected.read_output(activations[architecture.output_key])
    x = np.hstack([inputs[signal] for signal in model.layers[0].directions[0].cell.inputs])
    # A layer that takes no mask computes the padding like any other step.
    mask = activations.get("attention_mask", torch.ones(len(x)))
    if not (unmasked := mask.nonzero().flatten().tolist()):
        raise Error(f"{model.name}: attention_mask is 0 at every step of a sample. Remove that sample.")
    kept = [unmasked[0] <= step <= unmasked[-1] for step in range(len(x))]
    factor = np.broadcast_to(factor, expected.shape)
    return RecordedSequence(x[kept], expected[kept], factor[kept], kept, _find_precision(activations))


def _find_precision(activations: Activations) -> str:
    """Return the coarsest dtype of the run. The kernels accumulate in float32, also in a float64 model."""
    dtypes = {tensor.dtype for tensor in activations.values() if tensor.is_floating_point()} | {torch.float32}
    precision = str(max(dtypes, key=lambda dtype: torch.finfo(dtype).eps)).removeprefix("torch.")
    is_cuda = any(tensor.is_cuda for tensor in activations.values())
    return "tfloat32" if is_cuda and precision == "float32" else precision
