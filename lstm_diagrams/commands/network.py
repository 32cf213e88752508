"""Cells as boxes: folded with their loops, unrolled in time, stacked, and in both directions."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from lstm_diagrams.commands.output_names import build_default_name
from lstm_diagrams.commands.result import Figure
from lstm_diagrams.common.option_specs import CommandOptions
from lstm_diagrams.diagram.diagram import Diagram
from lstm_diagrams.diagram.network.builder import PlacedNetwork, build_network_diagram, draw_network_diagram
from lstm_diagrams.diagram.network.captions import (
    create_network_legend,
    format_network_alt_text,
    format_network_caption,
    format_network_remarks,
)
from lstm_diagrams.diagram.network.opening import open_networks
from lstm_diagrams.diagram.network.outer_layers import OuterLayerPainter
from lstm_diagrams.diagram.network.painter import ANNOTATION_SIZE, NetworkPainter
from lstm_diagrams.diagram.network.structure import Network
from lstm_diagrams.diagram.network.wire_values import WireValues
from lstm_diagrams.layout.compaction import Box, compute_bounding_box
from lstm_diagrams.layout.placement.network import NetworkPlacer
from lstm_diagrams.layout.placement.network_elements import NetworkView
from lstm_diagrams.scene.fitting import fit_figure
from lstm_diagrams.scene.labels import create_label
from lstm_diagrams.scene.page_layout import Block, compose_page
from lstm_diagrams.scene.shapes import Group, Scene, Shape
from lstm_diagrams.scene.strokes import CROSSING_GAP
from lstm_diagrams.styling.render_context import CELL_FONT_SIZE, Reduction, RenderContext, Spans
from lstm_diagrams.typesetting.line_layout import Span

_VIEW_GAP = 0.6  # from a view to the equals sign or the rows' names


def _compose_scene(networks: Sequence[Network], options: CommandOptions, context: RenderContext) -> Scene:
    painters = [NetworkPainter(context, part, WireValues(part) if part.subject.trace else None) for part in networks]
    structure, painter, views = networks[0], painters[0], _list_views(networks[0], options)
    if "hide_folded_view" in context.reductions:
        views = views[-1:]
    return compose_page(
        context,
        _draw_views(painters, views),
        context.messages("network_title", name=structure.subject.name),
        format_network_alt_text(painters, views),
        format_network_caption(painter),
        format_network_remarks(painter),
        footers=create_network_legend(painters[-1], views),
    )


def network(subject: Any, *, options: CommandOptions) -> Figure:
    """Draw a network with its cells as boxes: by default folded, beside the same network unrolled in time."""
    context, networks = RenderContext(options.appearance, options.view), open_networks(subject, options)
    if context.page_width:
        context = context.replace_min_font_size(CELL_FONT_SIZE)
    reductions: list[Reduction] = ["hide_folded_view", "hide_bar_charts", "stack_value_labels"]
    scene, opened = fit_figure(context, partial(_compose_scene, networks, options), reductions), networks[0].subject
    return Figure(scene, build_default_name([opened], "network", options), [opened])


def _list_views(structure: Network, options: CommandOptions) -> list[NetworkView]:
    if options.view.folded:
        return [NetworkView([structure.step if structure.step_count else None], folded=True)]
    is_whole_model = structure.has_significant_ends or structure.after or options.view.task
    if options.view.unroll or options.selection.steps or is_whole_model:
        return [NetworkView(structure.steps)]
    return [NetworkView([None], folded=True, is_standalone=False), NetworkView(structure.steps)]


def _create_placer(outer_painter: OuterLayerPainter, views: Sequence[NetworkView]) -> NetworkPlacer:
    painter = outer_painter.painter
    layers = [layer.rows for layer in painter.network.layers]
    return NetworkPlacer(layers, views, painter.measure_label, outer_painter.describe_boundary(views), CROSSING_GAP)


def _place_decoder(painter: NetworkPainter, encoder: PlacedNetwork) -> PlacedNetwork:
    """Position the decoder of `painter` so that the rails of `encoder` end at its first cell."""
    outer_painter, view = OuterLayerPainter(painter), NetworkView(painter.network.steps)
    placer = _create_placer(outer_painter, [view])
    rail_end = max(x for wire in encoder.layout.wires for branch in wire.branches for x, _ in branch)
    return PlacedNetwork(outer_painter, view, placer.place_view(view, rail_end + placer.cell_width / 2))


def _draw_views(painters: Sequence[NetworkPainter], views: Sequence[NetworkView]) -> Block:
    """Draw `views` side by side, to the right of the row names. A second painter is that of a decoder."""
    painter, context, outer_painter = painters[0], painters[0].context, OuterLayerPainter(painters[0])
    placer = _create_placer(outer_painter, views)
    placed_views = [PlacedNetwork(outer_painter, view, placer.place_view(view)) for view in views]
    diagrams = [
        build_network_diagram([placed, *(_place_decoder(decoder, placed) for decoder in painters[1:])])
        for placed in placed_views
    ]
    bounds = [_measure_diagram(diagram) for diagram in diagrams]
    _, top, _, bottom = compute_bounding_box(bounds)
    # With values, two views and the row names are too wide for a column; the symbols carry the same information.
    shapes, x = _draw_row_names(painter, placer) if len(views) == 1 or not painter.values else ([], 0.0)
    for (_, view, layout), diagram, (left, _, right, _) in zip(placed_views, diagrams, bounds, strict=True):
        if view is not views[0]:
            levels = [y for (kind, _), (y, _) in placer.rows.items() if kind == "cell"]
            equals = context.typeset_line((Span("=", context.theme.ink, "maths"),), 1.2)
            shapes.append(create_label(equals, x, (levels[0] + levels[-1]) / 2 - 0.1))
            x += equals.width + _VIEW_GAP
        view_shapes = draw_network_diagram(context, diagram)
        if len(views) > 1:
            name = context.typeset_line(
                context.format_message("network_folded" if view.folded else "network_unrolled"), ANNOTATION_SIZE
            )
            middle = (layout.columns[0] + layout.columns[-1]) / 2
            view_shapes.append(create_label(name, middle, bottom + 0.85, 0.5))
            left, right = min(left, middle - name.width / 2), max(right, middle + name.width / 2)
        shapes.append(Group("folded" if view.folded else "unrolled", view_shapes, x=x - left, source=diagram))
        x += right - left + _VIEW_GAP
    return Block(x - _VIEW_GAP, bottom + (1.25 if len(views) > 1 else 0) - top, [Group("", shapes, y=-top)])


def _draw_row_names(painter: NetworkPainter, placer: NetworkPlacer) -> tuple[list[Shape], float]:
    """Return the labels of each row's layer and direction, if rows differ in them, and their width."""
    context, layers = painter.context, painter.network.layers
    rows = []
    for index, row in enumerate(painter.network.rows):
        names: list[Spans] = [context.format_message("network_layer", layer=row.layer)] if len(layers) > 1 else []
        if row.is_backward or len(layers[row.layer].rows) > 1:
            names.append(context.format_message("backward" if row.is_backward else "forward"))
        first = placer.rows["cell", index][0] - 0.39 * (len(names) - 1)
        rows += [
            (context.typeset_line(name, ANNOTATION_SIZE), first + 0.78 * line_index)
            for line_index, name in enumerate(names)
        ]
    width = max((line.width for line, _ in rows), default=-_VIEW_GAP)
    return [create_label(line, width, y, 1) for line, y in rows], width + _VIEW_GAP


def _measure_diagram(diagram: Diagram) -> Box:
    """Return the bounding box of the nodes, values, wires and labels of `diagram`."""
    boxes = [node.box for node in diagram.nodes] + [value.box for value in diagram.values]
    boxes += [(x - 0.075, y, x + 0.075, y) for wire in diagram.wires for x, y in wire.points]
    for label in diagram.labels:
        x, y, line = label.text.x, label.text.y, label.text.line
        boxes.append((x, y - line.size, x + line.width, y + line.size / 2))
    return compute_bounding_box(boxes)
