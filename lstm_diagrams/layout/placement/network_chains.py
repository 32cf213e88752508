"""Position the layers before or after a network's cells, as a chain of boxes over each column."""

from collections.abc import Sequence
from typing import NamedTuple

from lstm_diagrams.layout.placement.network_elements import Point

CHAIN_WIRE_LENGTH = 0.95
_BAR_OVERHANG = 1.4  # of a box that spans several columns, beyond the outer ones


class ChainLayer(NamedTuple):
    width: float
    height: float
    mixes_steps: bool = False  # it spans all columns, and the chain continues as one column


class ChainBox(NamedTuple):
    """A box with the centre (x, y). `links` are the columns of the previous boxes, with their end of each wire."""

    layer_index: int
    step: int | None
    x: float
    y: float
    width: float
    height: float
    links: Sequence[tuple[int | None, Point]]


def place_chain(
    layers: Sequence[ChainLayer], starts: Sequence[tuple[int | None, Point]], level: float, direction: int
) -> list[ChainBox]:
    """Return the boxes of `layers`, stacked from y = `level`, upward if `direction` is -1.

    `starts` contains the (step, endpoint) pair of each incoming wire.
    """
    boxes = list[ChainBox]()
    for index, (width, height, mixes_steps) in enumerate(layers):
        y = level + direction * height / 2
        if mixes_steps and len(starts) > 1:
            left, right = starts[0][1][0], starts[-1][1][0]
            bar_width = max(width, right - left + 2 * _BAR_OVERHANG)
            row = [ChainBox(index, None, (left + right) / 2, y, bar_width, height, starts)]
        else:
            row = [
                ChainBox(index, None if mixes_steps else step, point[0], y, width, height, [(step, point)])
                for step, point in starts
            ]
        starts = [(box.step, (box.x, level + direction * height)) for box in row]
        level += direction * (height + CHAIN_WIRE_LENGTH)
        boxes += row
    return boxes
