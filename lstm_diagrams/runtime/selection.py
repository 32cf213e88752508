"""Resolve and validate a selection against a model that need not have run."""

from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.common.option_specs import Selection
from lstm_diagrams.ir.shape_inference import find_units_signal
from lstm_diagrams.runtime.layers import LayerDirection, LayerStack
from lstm_diagrams.runtime.signals import find_signal, get_signal_sizes
from lstm_diagrams.runtime.validation import resolve_index, resolve_steps


def select_direction(model: LayerStack, layer: int | None, direction: str | None) -> tuple[int, LayerDirection]:
    """Return the index of `layer` (by default the last) and its `direction` (by default forward, or the only one)."""
    index = resolve_index(layer, len(model.layers), "layer")
    by_name = {"backward" if item.is_backward else "forward": item for item in model.layers[index].directions}
    name = direction or ("forward" if "forward" in by_name else "backward")
    if name not in by_name:
        available = "forward and backward" if len(by_name) > 1 else f"{next(iter(by_name))} only"
        raise Error(
            f"{format_option('direction', direction)}: layer {index} of {model.name} runs {available}. "
            f"Choose {' or '.join(by_name)}.",
            "direction",
        )
    return index, by_name[name]


def validate_selection(model: LayerStack, selection: Selection, step_count: int | None = None) -> None:
    """Raise an error if `selection` names a signal, unit or step that no layer of `model` has, without running it."""
    layers = model.layers
    if selection.layer is not None:
        layers = (layers[resolve_index(selection.layer, len(layers), "layer")],)
    directions = [direction for layer in layers for direction in layer.directions]
    if selection.signals:
        names = dict.fromkeys(name for direction in directions for name in get_signal_sizes(direction))
        for name in selection.signals:
            find_signal(name, names, [direction.cell for direction in directions], model.name)
    if selection.unit is not None:
        unit_counts = [
            max(direction.sizes.values()) if selection.signals else direction.sizes[find_units_signal(direction.cell)]
            for direction in directions
        ]
        resolve_index(selection.unit, max(unit_counts), "unit")
    if step_count is not None:
        resolve_index(selection.step, step_count, "step")
        resolve_steps(selection.steps, step_count)
