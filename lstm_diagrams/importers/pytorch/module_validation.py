"""Check that a module computes PyTorch's standard recurrence, and determine its activation."""

from collections.abc import Mapping

from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.common.option_specs import ModelOptions
from lstm_diagrams.equations.activations import Activation, parse_activation
from lstm_diagrams.importers.pytorch.contents import LazyTensor, ModuleInfo
from lstm_diagrams.importers.pytorch.recurrent import CUSTOM_CELL_HINT, RecurrentWeights
from lstm_diagrams.importers.standard_cells import TANH
from lstm_diagrams.runtime.caveats import format_list


def reject_custom_module(
    module: RecurrentWeights, module_tensors: Mapping[str, LazyTensor], module_info: ModuleInfo | None, name: str
) -> None:
    """Raise if the module has extra tensors or a custom class, so that it may compute another recurrence."""
    extra_keys = module.unused_keys
    if not name and not any(key in module_tensors for key in ("weight_ih", "weight_hh")):
        # Top-level keys share their dict with unrelated tensors; ignore those with none of the cell's sizes.
        sizes = {1, module.input_size, module.output_size, *(k * module.hidden_size for k in range(1, 5))}
        extra_keys = [
            key
            for key in extra_keys
            if key.startswith(("weight", "bias")) or sizes.issuperset(module_tensors[key].shape)
        ]
    if extra_keys:
        key_list = format_list(extra_keys)
        raise Error(f"unexpected tensors for nn.{module.kind.upper()}: {key_list}. {CUSTOM_CELL_HINT}")
    if module_info and module_info.is_standard is False:
        raise Error(
            f"its class, {module_info.class_name}, has a custom forward. "
            f"If that is equivalent to nn.{module.kind.upper()}, provide its state_dict(). {CUSTOM_CELL_HINT}"
        )


def resolve_activation(module: RecurrentWeights, module_info: ModuleInfo | None, options: ModelOptions) -> Activation:
    """Return the candidate activation from the module's attributes or `options`, and raise if it is unknown."""
    if module_info and module_info.is_standard is None and options.activation is None:
        raise Error(
            f"its class, {module_info.class_name}, derives from nn.{module.kind.upper()}, "
            "and the file does not contain its "
            "code. If it is equivalent, confirm that with "
            f"{format_option('activation', module_info.get_activation() or 'tanh')}. "
            "ld.capture verifies this on the live model.",
            "activation",
        )
    if module.kind != "rnn":
        return TANH
    if activation_name := (module_info.get_activation() if module_info else None) or options.activation:
        return parse_activation(activation_name)
    raise Error(
        "the weights of a simple RNN do not record its activation. "
        f"Set {format_option('activation', 'tanh')} (PyTorch's default) or {format_option('activation', 'relu')}.",
        "activation",
    )
