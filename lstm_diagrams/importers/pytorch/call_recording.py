"""Run PyTorch code and record what enters and leaves each recurrent module."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np

from lstm_diagrams.common.errors import Error
from lstm_diagrams.equations.activations import Activation
from lstm_diagrams.importers.pytorch.contents import get_activation_name, join_key
from lstm_diagrams.importers.pytorch.live_tensors import copy_to_numpy, enter_evaluation_mode, wrap_live_tensor
from lstm_diagrams.importers.pytorch.reachable_modules import find_reachable_objects, restore_attributes
from lstm_diagrams.importers.pytorch.recurrent import parse_recurrent_weights
from lstm_diagrams.runtime.layers import Array, Layer


class SequenceCall(NamedTuple):
    """One sequence of a call. States are h, then c if there is one, with a row for each layer and direction."""

    x: Array  # steps × features
    output: Array
    initial: tuple[Array, ...]  # empty if the states are zero
    final: tuple[Array, ...]
    precision: str
    kept: list[bool]  # False for each padding step
    call_index: int = 0  # among the calls of its module
    row: int = 0  # in that call's batch


class BatchCall(NamedTuple):
    """One call of a module. Axis 1 of every array is the module's batch axis."""

    x: Array
    output: Array
    initial: tuple[Array, ...]
    final: tuple[Array, ...]
    precision: str
    lengths: list[int]
    call_index: int = 0  # among the calls of its module

    def select_row(self, row: int) -> SequenceCall:
        """Return the sequence at batch index `row`, without the padding of a packed sequence."""
        length = self.lengths[row]
        initial, final = (tuple(state[:, row] for state in states) for states in (self.initial, self.final))
        kept = [step < length for step in range(len(self.x))]
        x, output = self.x[:length, row], self.output[:length, row]
        return SequenceCall(x, output, initial, final, self.precision, kept, self.call_index, row)


class ModuleRecording:
    """The calls of one module, and its weights at the first call."""

    def __init__(self, name: str, module: Any) -> None:
        self.name, self.module = name, module
        self.calls: list[BatchCall] = []
        self.layers: tuple[Layer, ...] = ()
        self.summary = ""
        self.model_result: Any = None  # what the whole model returned
        self.failure = ""  # raised only if this module is selected

    @property
    def batch_size(self) -> int:
        return max((len(call.lengths) for call in self.calls), default=0)

    def record_call(self, arguments: list[Any], result: Any) -> None:
        try:
            if not self.layers:
                self._read_weights()
            self._add_call(arguments[0], arguments[1] if len(arguments) > 1 else None, result)
        except Error as error:
            self.failure = str(error)
        except AttributeError, IndexError, TypeError, ValueError:
            self.failure = (
                f"{type(self.module).__name__} has other arguments or results than the built-in layer. "
                "Use ld.load(its state_dict()).run(x) if it computes the same function."
            )

    def _read_weights(self) -> None:
        cell_weight_names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        weights = {
            name: getattr(self.module, name) for name in getattr(self.module, "_flat_weights_names", cell_weight_names)
        }
        recurrent_weights = parse_recurrent_weights(
            {name: wrap_live_tensor(weight) for name, weight in weights.items() if weight is not None}
        )
        activation = get_activation_name(lambda name: getattr(self.module, name, None)) or "tanh"
        self.summary, self.layers = (
            recurrent_weights.format_summary(),
            recurrent_weights.read_layers(self.name, Activation(activation)),
        )

    def _add_call(self, x: Any, initial: Any, result: Any) -> None:
        import torch
        from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

        is_cell = isinstance(self.module, torch.nn.RNNCellBase)
        output, final = (_list_states(result)[0], result) if is_cell else result
        states = [_list_states(initial), _list_states(final)]
        precision = str(_list_states(final)[0].dtype).removeprefix("torch.")
        lengths = None
        # Normalise every tensor to (steps or state rows) × batch × features.
        if is_cell:
            x, output, states = x[None], output[None], [[state[None] for state in group] for group in states]
        if isinstance(x, PackedSequence):
            (x, lengths), (output, _) = pad_packed_sequence(x), pad_packed_sequence(output)
        elif x.dim() == 2:
            x, output, states = x[:, None], output[:, None], [[state[:, None] for state in group] for group in states]
        elif not is_cell and self.module.batch_first:
            x, output = x.transpose(0, 1), output.transpose(0, 1)
        initial_states, final_states = (tuple(map(copy_to_numpy, group)) for group in states)
        precision = "tfloat32" if x.is_cuda and precision == "float32" else precision
        lengths = [len(x)] * x.shape[1] if lengths is None else lengths.tolist()
        x, output = copy_to_numpy(x), copy_to_numpy(output)
        self.calls.append(BatchCall(x, output, initial_states, final_states, precision, lengths, len(self.calls)))


def _list_states(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, tuple | list) else [value]


def _convert_arrays(value: Any, net: Any) -> Any:
    """Convert NumPy arrays and data frames to tensors on the device of `net`, with floats in its dtype."""
    import torch

    if type(value) in (tuple, list):
        return type(value)(_convert_arrays(part, net) for part in value)
    array = value.to_numpy() if hasattr(value, "iloc") else value
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "fiub":
        return value
    weight = next((weight for weight in net.parameters() if weight.is_floating_point()), torch.empty(0))
    return torch.tensor(array.copy(), dtype=weight.dtype if array.dtype.kind == "f" else None, device=weight.device)


class _ModuleRecorder:
    """Instruments modules for one run. Closing `exit_stack` restores them."""

    def __init__(self, exit_stack: ExitStack) -> None:
        self.exit_stack = exit_stack
        self.thread_id = threading.get_ident()
        self.recordings: dict[int, ModuleRecording] = {}  # by module id, in the order of the first calls
        self.instrumented: dict[int, ModuleRecording | None] = {}
        self.running_unwrapped: set[int] = set()

    def instrument_modules(self, root: Any, root_name: str) -> None:
        import torch

        self.exit_stack.enter_context(enter_evaluation_mode(root))
        for name, module in root.named_modules():
            if id(module) in self.instrumented:
                continue
            recording = None
            if isinstance(module, torch.nn.RNNBase | torch.nn.RNNCellBase):
                name = (join_key(root_name, name) if name else root_name) or type(root).__name__
                if any(other and other.name == name for other in self.instrumented.values()):
                    name = f"{name}_{len(self.instrumented)}"
                recording = ModuleRecording(name, module)
                # A hook would miss wrappers, such as WeightDrop, that call forward itself.
                # `enter_evaluation_mode` restores the attribute.
                module.forward = self._wrap_forward(recording, module.forward)
            self.instrumented[id(module)] = recording

    def _wrap_forward(self, recording: ModuleRecording, forward: Callable[..., Any]) -> Callable[..., Any]:
        def record_forward(*arguments: Any, **keywords: Any) -> Any:
            result = forward(*arguments, **keywords)
            self._record_call(recording, arguments, keywords, result)
            return result

        return record_forward

    def _record_call(
        self, recording: ModuleRecording, arguments: tuple[Any, ...], keywords: dict[str, Any], result: Any
    ) -> None:
        keys = sorted(keywords, key=lambda key: key not in ("input", "x"))
        self.recordings.setdefault(id(recording.module), recording)
        recording.record_call([*arguments, *(keywords[key] for key in keys)], result)

    def handle_call_start(self, module: Any, _: Any) -> None:
        """Instrument `module` if it was unreachable before the run. The current call bypasses the wrapped forward."""
        if threading.get_ident() == self.thread_id and id(module) not in self.instrumented:
            self.instrument_modules(module, "")
            self.running_unwrapped.add(id(module))

    def handle_call_end(self, module: Any, arguments: tuple[Any, ...], keywords: dict[str, Any], result: Any) -> None:
        if id(module) in self.running_unwrapped:
            self.running_unwrapped.remove(id(module))
            if recording := self.instrumented[id(module)]:
                self._record_call(recording, arguments, keywords, result)


@contextmanager
def prepare_call(
    net: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Iterator[tuple[tuple[tuple[Any, ...], dict[str, Any]], _ModuleRecorder]]:
    """Yield the converted arguments for one call of `net`, and its recorder. Afterwards, restore the model."""
    import torch
    from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

    with ExitStack() as exit_stack:
        if "torch._dynamo" in sys.modules:
            exit_stack.enter_context(torch.compiler.set_stance("force_eager"))
        recorder = _ModuleRecorder(exit_stack)
        if isinstance(net, torch.nn.Module):
            args, kwargs = (
                _convert_arrays(args, net),
                {key: _convert_arrays(value, net) for key, value in kwargs.items()},
            )
            recorder.instrument_modules(net, "")
        else:
            for name, value in find_reachable_objects(net, args):
                if isinstance(value, torch.nn.Module):
                    recorder.instrument_modules(value, name)
                else:
                    exit_stack.callback(restore_attributes, value, dict(vars(value)))
            exit_stack.enter_context(register_module_forward_pre_hook(recorder.handle_call_start))
            exit_stack.enter_context(register_module_forward_hook(recorder.handle_call_end, with_kwargs=True))
        yield (args, kwargs), recorder


def record_calls(net: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[ModuleRecording]:
    """Call `net` once, and list the recurrent modules that it ran, in the order of their first calls."""
    with prepare_call(net, args, kwargs) as ((args, kwargs), recorder):
        result = net(*args, **kwargs)
    for recording in recorder.recordings.values():
        recording.model_result = result
    return list(recorder.recordings.values())
