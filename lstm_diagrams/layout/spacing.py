"""The minimum distances of a layout, in scene units."""

from typing import NamedTuple

type ClearanceTable = tuple[tuple[float, ...], ...]  # by the kinds of two items: node, wire, border, value label, label


class Spacing(NamedTuple):
    clearances: ClearanceTable
    terminal_margin: float  # from the border to a terminal outside it
    min_body_width: float
    segment_length: float  # the minimum visible length of a straight segment
    entry_length: float  # that of a segment into a node
    exit_length: float  # that of a segment from a fork or a bend to a terminal
    bus_length: float  # that of the segment that leaves the join
    label_gap: float  # from a label to its own wire
    value_label_gap: float
    port_pitch: float = 0.95  # between the wires that enter a wide layer from below
    ribbon_length: float = 1.8  # the minimum visible length of a matrix's segment into a node
    title_margin: float = 1.1  # horizontal, from a node's title to another node or title
    lane_margin: float = 1.5  # from a memory's rail to a node that is not on it
    equalises_gaps: bool = True  # between the layers of a row


DEFAULT_SPACING = Spacing(
    clearances=(
        (0.75, 0.60, 0.85, 0.28, 0.28),
        (0.60, 0.90, 0.95, 0.34, 0.45),
        (0.85, 0.95, 2.00, 0.34, 0.34),
        (0.28, 0.34, 0.34, 0.28, 0.28),
        (0.28, 0.45, 0.34, 0.28, 0.36),
    ),
    terminal_margin=2.0,
    min_body_width=9.6,
    segment_length=0.9,
    entry_length=1.1,
    exit_length=2.5,
    bus_length=1.6,
    label_gap=0.3,
    value_label_gap=0.42,
)
COMPACT_SPACING = Spacing(
    clearances=(
        (0.34, 0.36, 0.42, 0.16, 0.18),
        (0.36, 0.62, 0.50, 0.20, 0.32),
        (0.42, 0.50, 2.00, 0.12, 0.14),
        (0.16, 0.20, 0.12, 0.16, 0.18),
        (0.18, 0.32, 0.14, 0.18, 0.30),
    ),
    terminal_margin=1.5,
    min_body_width=7.0,
    segment_length=0.7,
    entry_length=0.9,
    exit_length=1.6,
    bus_length=1.1,
    label_gap=0.24,
    value_label_gap=0.32,
    ribbon_length=1.2,
    title_margin=0.5,
    lane_margin=0.0,
    equalises_gaps=False,
)
# The wire of a matrix is five times as wide as that of a vector, and its arrowhead is longer.
COMPACT_RIBBON_SPACING = COMPACT_SPACING._replace(
    clearances=(
        (0.34, 0.52, 0.42, 0.16, 0.18),
        (0.52, 0.76, 0.62, 0.32, 0.42),
        (0.42, 0.62, 2.00, 0.12, 0.14),
        (0.16, 0.32, 0.12, 0.16, 0.18),
        (0.18, 0.42, 0.14, 0.18, 0.30),
    ),
    segment_length=0.85,
    entry_length=1.05,
)
# For the collapsed cells of a chain, which have small nodes and no text.
THUMBNAIL_SPACING = COMPACT_SPACING._replace(
    clearances=(
        (0.18, 0.24, 0.36, 0.16, 0.18),
        (0.24, 0.36, 0.38, 0.20, 0.32),
        (0.36, 0.38, 2.00, 0.12, 0.14),
        (0.16, 0.20, 0.12, 0.16, 0.18),
        (0.18, 0.32, 0.14, 0.18, 0.30),
    ),
    terminal_margin=0.6,
    min_body_width=3.0,
    exit_length=0.6,
    segment_length=0.4,
    entry_length=0.75,
    bus_length=0.8,
    port_pitch=0.3,
    ribbon_length=0.6,
)
