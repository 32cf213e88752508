"""Infer from their sizes which layers of a weights-only file could precede a recurrent layer."""

from collections.abc import Collection, Mapping
from typing import NamedTuple


class LayerWidths(NamedTuple):
    """The input and output width of a layer at each step."""

    input_width: int
    output_width: int
    is_dense: bool


def find_reachable_widths(layers: Collection[LayerWidths], width: int | None) -> set[int]:
    """Return the output widths that any chain of `layers` could produce from an input of `width`."""
    reached: set[int] = set()
    while (
        new_widths := {
            layer.output_width for layer in layers if layer.input_width == width or layer.input_width in reached
        }
        - reached
    ):
        reached |= new_widths
    return reached


def find_upstream_candidates(
    layers: Mapping[str, LayerWidths], input_width: int | None, output_width: int | None
) -> list[str]:
    """Return the layers whose output has the recurrent input's width, except dense layers that read its output."""
    downstream_widths = {output_width, *find_reachable_widths(layers.values(), output_width)} - {input_width}
    return [
        name
        for name, layer in layers.items()
        if layer.output_width == input_width and not (layer.is_dense and layer.input_width in downstream_widths)
    ]


def format_uncertain_layer(name: str) -> str:
    """Format the name of a layer that may or may not precede the recurrent layer."""
    return f"perhaps '{name}'"
