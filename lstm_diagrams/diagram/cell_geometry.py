"""The geometry of one cell in one style. It is independent of the step, the focus and the comparison marks."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from lstm_diagrams.diagram import ring
from lstm_diagrams.diagram.annotations import Annotation, AnnotationBuilder
from lstm_diagrams.diagram.collapsing import draw_visible_node, select_collapsed_cell
from lstm_diagrams.diagram.diagonal_signs import anchor_diagonal_sign
from lstm_diagrams.diagram.node_shapes import NodeShapes, draw_layer_box, measure_layer_box, typeset_layer_name
from lstm_diagrams.diagram.signal_kinds import get_extra_gap, is_matrix
from lstm_diagrams.diagram.step_values import StepValues
from lstm_diagrams.ir.collapsed_cell import CollapsedCell
from lstm_diagrams.ir.node import Node
from lstm_diagrams.layout.compaction import LABEL
from lstm_diagrams.layout.coordinate_assignment import Layout, NodeBounds, assign_coordinates
from lstm_diagrams.layout.grid import UP, GridPlacement, format_input_terminal
from lstm_diagrams.layout.label_placement import LabelRequest
from lstm_diagrams.layout.routing.grid_router import Routes, route_nets
from lstm_diagrams.layout.search.selection import select_placement
from lstm_diagrams.layout.spacing import COMPACT_RIBBON_SPACING, COMPACT_SPACING, DEFAULT_SPACING, Spacing
from lstm_diagrams.scene.strokes import Point
from lstm_diagrams.styling.notation import TimeIndex
from lstm_diagrams.styling.signal_formatter import SignalFormatter

if TYPE_CHECKING:
    from lstm_diagrams.diagram.fan_in import FanInDiagram
    from lstm_diagrams.diagram.overview import OverviewFormatter
    from lstm_diagrams.layout.placement.overview import OverviewParts


class CellGeometry(NamedTuple):
    formatter: SignalFormatter
    cell: CollapsedCell
    layout: Layout
    node_shapes: Mapping[str, NodeShapes]
    stubs: Mapping[str, list[Point]]  # relative to each layer
    annotation_builder: AnnotationBuilder
    annotations: Sequence[Annotation]
    fans: Mapping[str, FanInDiagram]  # the layers that show their weights
    overview: OverviewFormatter | None = None

    @property
    def visible_nodes(self) -> list[Node]:
        """The nodes that are not part of a collapsed node."""
        return [self.cell.nodes[signal] for signal in self.node_shapes if signal not in self.layout.boxes]


@lru_cache(maxsize=64)
def _place_and_route(
    cell: CollapsedCell | OverviewParts, style: str, unrolled: bool, straddle: bool, can_search: bool, has_values: bool
) -> tuple[GridPlacement, Routes]:
    if not isinstance(cell, CollapsedCell):
        from lstm_diagrams.layout.placement.overview import place_olah_overview, place_paper_overview

        placement = place_olah_overview(cell) if style == "olah" else place_paper_overview(cell, unrolled)
        return placement, route_nets(placement)
    if style == "olah":
        from lstm_diagrams.layout.placement.olah_style import place_olah_style

        placement = place_olah_style(cell)
    else:
        from lstm_diagrams.layout.placement.paper_style import place_paper_style

        placement = place_paper_style(cell, unrolled, straddle, has_values)
    return select_placement(cell, placement) if can_search else (placement, route_nets(placement))


@lru_cache(maxsize=128)
def _compute_layout(
    key: tuple[CollapsedCell | OverviewParts, str, bool, bool, bool, bool],
    node_bounds: tuple[tuple[str, NodeBounds], ...],
    requests: tuple[LabelRequest, ...],
    spacing: Spacing,
    fill_width: float,
) -> Layout:
    return assign_coordinates(*_place_and_route(*key), dict(node_bounds), requests, None, spacing, fill_width)


def _select_spacing(formatter: SignalFormatter) -> Spacing:
    if "tighten_gaps" not in formatter.context.reductions:
        return DEFAULT_SPACING
    has_ribbons = any(is_matrix(formatter.cell, signal) for signal in formatter.cell.nodes)
    return COMPACT_RIBBON_SPACING if has_ribbons else COMPACT_SPACING


def _draw_nodes(formatter: SignalFormatter, cell: CollapsedCell, placement: GridPlacement) -> dict[str, NodeShapes]:
    cell_nodes = {
        signal: cell.nodes[signal]
        for signal in placement.nodes
        if signal in cell.nodes and not placement.has_node(signal, "port")
    }
    wide_layers = [node for signal, node in cell_nodes.items() if placement.is_wide_layer(signal)]
    widths = {node.signal: measure_layer_box(formatter, node, cell.get_members(node.signal)) for node in wide_layers}
    if "wrap_layer_names" not in formatter.context.reductions:
        widths = dict.fromkeys(widths, max(widths.values(), default=0.0))
    row_count = max((len(typeset_layer_name(formatter, node.signal)) for node in wide_layers), default=0)
    node_shapes = {}
    for signal, node in cell_nodes.items():
        if placement.is_wide_layer(signal):
            node_shapes[signal] = draw_layer_box(
                formatter, node, widths[node.signal], row_count, cell.get_members(signal)
            )
        else:
            node_shapes[signal] = draw_visible_node(formatter, cell, signal, placement.nodes[signal])
    return node_shapes


def _collect_node_bounds(placement: GridPlacement, node_shapes: Mapping[str, NodeShapes]) -> dict[str, NodeBounds]:
    """Return the bounds of each node. The nodes on a ring all get the bounds of the whole ring."""
    node_bounds = {signal: node.bounds for signal, node in node_shapes.items()}
    for stops in placement.rings.values():
        node_bounds |= ring.compute_ring_bounds(stops, node_shapes)
    return node_bounds


def add_stubs(
    placement: GridPlacement, routes: Routes, node_bounds: dict[str, NodeBounds], has_long_stub: bool = True
) -> dict[str, list[Point]]:
    """Return the points of each stub, and add its bounding box to its layer's entry in `node_bounds`."""
    stubs = {}
    for layer, port in routes.stubs.items():
        is_long = (
            has_long_stub
            and layer == placement.stubs[0]
            and format_input_terminal("x") not in placement.nodes
            and placement.nodes[layer].facing == UP
        )
        points = stubs[layer] = ring.compute_stub_points(port, node_bounds[layer], is_long)
        (left, right), (top, bottom) = (sorted(pair) for pair in zip(points[0], points[-1], strict=True))
        extras = (*node_bounds[layer].extras, (LABEL, (left, top, right, bottom)))
        node_bounds[layer] = node_bounds[layer]._replace(extras=extras)
    return stubs


def _list_annotations(
    builder: AnnotationBuilder,
    placement: GridPlacement,
    node_shapes: Mapping[str, NodeShapes],
    stubs: Mapping[str, list[Point]],
    shows_weights: bool,
) -> list[Annotation]:
    """List the annotations in the order in which they are placed."""
    annotations = [*builder.annotate_rings(placement), *builder.annotate_stubs(placement, stubs)]
    annotated_signals = {annotation.signal for annotation in annotations if annotation.signal != "x"}
    annotations = [
        *annotations,
        *builder.annotate_arms(placement, node_shapes),
        *builder.annotate_signs(),
        *builder.annotate_tiles(node_shapes),
        *(() if shows_weights else builder.annotate_factors()),
        *builder.annotate_wires(placement, annotated_signals),
    ]
    requests = (
        item.request._replace(extra_gap=get_extra_gap(builder.cell.source, item.signal)) for item in annotations
    )
    return [item._replace(request=request) for item, request in zip(annotations, requests, strict=True)]


def compute_cell_geometry(
    formatter: SignalFormatter,
    style: str,
    values: StepValues | None = None,
    times: Sequence[TimeIndex] = ("t",),
    unrolled: bool = False,
    fill_width: float = 0.0,
) -> CellGeometry:
    """Lay out a cell. The result depends on the shapes of `values`, never on their numbers.

    A narrower cell is stretched towards `fill_width`.
    """
    shows_weights = formatter.context.view.show_weights
    overview = None
    if formatter.context.view.overview:
        from lstm_diagrams.diagram import memory_box
        from lstm_diagrams.diagram.overview import OverviewFormatter

        formatter = overview = OverviewFormatter(formatter, style)
    layout_path, is_rule_based = formatter.context.view.layout, False
    cell = select_collapsed_cell(formatter)
    if layout_path:
        from lstm_diagrams.layout.layout_file import apply_layout_file, has_rule_based_format

        is_rule_based = has_rule_based_format(layout_path, cell)
        cell = select_collapsed_cell(formatter, keeps_all_nodes=is_rule_based)
    is_paper, can_search = style == "paper", not (shows_weights or is_rule_based)
    key = (
        overview.parts if overview else cell,
        style,
        unrolled and is_paper,
        not shows_weights,
        can_search,
        is_paper and values is not None,
    )
    placement, routes = _place_and_route(*key)
    node_shapes, fan_ins = _draw_nodes(formatter, cell, placement), {}
    if shows_weights:
        from lstm_diagrams.diagram.fan_in import create_fan_ins, draw_parameter_weights

        fan_ins = create_fan_ins(formatter, placement, values, times)
        node_shapes |= {
            signal: fan.draw_shapes(None, times[0]) for signal, fan in fan_ins.items()
        } | draw_parameter_weights(formatter, values)
    node_bounds = _collect_node_bounds(placement, node_shapes)
    if overview:
        node_bounds |= memory_box.measure_box(overview, placement, node_shapes)
    stubs = add_stubs(placement, routes, node_bounds)
    builder = AnnotationBuilder(formatter, cell, values, times)
    annotations = _list_annotations(builder, placement, node_shapes, stubs, shows_weights)
    annotations = [anchor_diagonal_sign(annotation, cell, routes, node_bounds) for annotation in annotations]
    requests = tuple(annotation.request for annotation in annotations)
    arguments = key, tuple(node_bounds.items()), requests, _select_spacing(formatter)
    layout = _compute_layout(*arguments, 0.0)
    if layout.bounds[2] - layout.bounds[0] < fill_width:
        stretched = _compute_layout(*arguments, fill_width - 0.01)
        layout = stretched if stretched.bounds[2] - stretched.bounds[0] <= fill_width else layout
    if layout_path:
        layout = apply_layout_file(layout, layout_path, node_bounds, requests)
    if overview:
        node_shapes[overview.parts.box_name] = memory_box.draw_box(overview, layout)
    placed_annotations = [annotation for annotation in annotations if annotation.request.name in layout.labels]
    return CellGeometry(formatter, cell, layout, node_shapes, stubs, builder, placed_annotations, fan_ins, overview)
