"""Compose figures as the panels (a), (b), ... of one figure, with one type size and one legend."""

from collections.abc import Iterator, Sequence
from string import ascii_lowercase
from typing import TYPE_CHECKING, Literal, NamedTuple

from lstm_diagrams.common.errors import Error
from lstm_diagrams.common.option_specs import Appearance, View
from lstm_diagrams.diagram.legend import LegendEntry, wrap_legend_entries
from lstm_diagrams.scene.page_layout import MARGIN, Block, draw_paragraph, stack_horizontally, stack_vertically
from lstm_diagrams.scene.shapes import Group, Paint, Rect, Scene, Shape, iterate_lines
from lstm_diagrams.styling.render_context import TITLE_SIZE, RenderContext
from lstm_diagrams.typesetting.line_layout import Span

if TYPE_CHECKING:
    from lstm_diagrams.commands.result import Figure

type Axis = Literal["row", "column"]
# In CSS pixels, between panels that have a page width, and so no margins. Two 85mm columns then make 175mm.
_PRINT_GUTTER, _SCREEN_GUTTER = 5 * 96 / 25.4, 20.0


class PanelGroup(NamedTuple):
    """Figures or nested groups, arranged horizontally or vertically."""

    axis: Axis
    members: tuple[Figure | PanelGroup, ...]

    def iterate_figures(self) -> Iterator[Figure]:
        """Yield the figures in reading order."""
        for member in self.members:
            yield from member.iterate_figures() if isinstance(member, PanelGroup) else [member]


def compose_panels(group: PanelGroup) -> Scene:
    """Return the scene of `group`, preserving each panel's physical size and using the first's language and theme."""
    figures = list(group.iterate_figures())
    if len(figures) > len(ascii_lowercase):
        raise Error(
            f"{len(figures)} panels exceed the limit of {len(ascii_lowercase)}. Split them into several figures."
        )
    first, specification = figures[0].scene, figures[0].specification
    appearance = specification.options.appearance if specification else Appearance()
    context = RenderContext(appearance._replace(width=None), View())
    scenes, entries = _separate_legend([figure.scene for figure in figures])
    page_width, gutter = first.page_width, 0.0
    if page_width and not page_width.is_slide:
        gutter = (_PRINT_GUTTER if page_width.is_print else _SCREEN_GUTTER) * first.width / page_width.pixels
    panels = (
        _draw_panel(context, letter, _get_panel_name(figure), scene, first)
        for letter, figure, scene in zip(ascii_lowercase, figures, scenes, strict=False)
    )
    body = _arrange_group(group, panels, gutter)
    if entries:
        legend = wrap_legend_entries(entries, body.width - 2 * MARGIN)
        body = stack_vertically([body, legend._replace(height=legend.height + MARGIN)], 0)
    if page_width and not page_width.is_slide:
        page_width = page_width._replace(length=page_width.length * body.width / first.width)
    return first._replace(
        width=body.width,
        height=body.height,
        shapes=body.shapes,
        title="; ".join(scene.title for scene in scenes),
        description=" ".join(f"({letter}) {s.description}" for letter, s in zip(ascii_lowercase, scenes, strict=False)),
        page_width=None if page_width and page_width.is_slide else page_width,
    )


def _iterate_legend_entries(shapes: Sequence[Shape]) -> Iterator[LegendEntry]:
    for group in (shape for shape in shapes if isinstance(shape, Group)):
        if isinstance(group.source, LegendEntry):
            yield group.source
        else:
            yield from _iterate_legend_entries(group.children)


def _is_legend(shape: Shape) -> bool:
    """Return whether `shape` consists of legend entries alone."""
    if not isinstance(shape, Group) or not shape.children:
        return False
    return isinstance(shape.source, LegendEntry) or all(map(_is_legend, shape.children))


def _remove_legend(scene: Scene) -> tuple[Scene, list[LegendEntry]]:
    """Return `scene` without its last footer and that footer's rule, if it is a legend, and the removed entries.

    The figure is not drawn again, because its model or its input may have changed since.
    """
    match scene.shapes:
        case [Group(children=[*parts, Group() as rule, legend]) as page] if _is_legend(legend):
            height = scene.height if scene.page_width and scene.page_width.is_slide else rule.y + page.y
            entries = list(_iterate_legend_entries([legend]))
            return scene._replace(height=height, shapes=[page._replace(children=parts)]), entries
    return scene, []


def _separate_legend(scenes: Sequence[Scene]) -> tuple[Sequence[Scene], list[LegendEntry]]:
    """Return `scenes` without their legends, and the entries of a shared one.

    The panels keep their own legends if one symbol means different things in them, such as two scales.
    """
    separated = [_remove_legend(scene) for scene in scenes]
    all_entries = [entry for _, scene_entries in separated for entry in scene_entries]
    entries = {entry.key: entry for entry in all_entries}
    if any(entry.phrase != entries[entry.key].phrase for entry in all_entries):
        return scenes, []
    return [scene for scene, _ in separated], list(entries.values())


def _get_panel_name(figure: Figure) -> str:
    """Return the name of the cell in a figure of `draw`, or "" if it is anonymous, has a title or prints the name."""
    specification, name = figure.specification, figure.scene.title
    if specification is None or specification.command != "draw":
        return ""
    appearance = specification.options.appearance
    is_printed = any(line.plain.startswith(name) for line in iterate_lines(figure.scene.shapes))
    return "" if is_printed or appearance.anonymous or appearance.title is not None else name


def _draw_panel(context: RenderContext, letter: str, name: str, scene: Scene, first: Scene) -> Block:
    scale, ink, margin = scene.scale / first.scale, context.theme.ink, MARGIN / 2
    left = 0.1 if scene.page_width and not scene.page_width.is_slide else min(MARGIN, MARGIN * scale)
    prefix = draw_paragraph(context, [Span(f"({letter})", ink, "bold")], TITLE_SIZE)
    spans = [Span(context.typesetter.make_printable(name).replace("␣", " "), ink)]
    title = draw_paragraph(context, spans, TITLE_SIZE, scene.width * scale - 2 * left - prefix.width - 0.3)
    label = stack_horizontally([prefix, title], 0.3, 0)
    content = list(scene.shapes)
    if scene.background not in (None, first.background):
        content.insert(0, Rect(0, 0, scene.width, scene.height, Paint(scene.background)))
    top = margin + label.height
    shapes = [label.move_to(left, margin), Group("", content, y=top, scale=scale)]
    return Block(scene.width * scale, top + scene.height * scale, shapes)


def _arrange_group(group: PanelGroup, panels: Iterator[Block], gutter: float) -> Block:
    blocks = [
        _arrange_group(member, panels, gutter) if isinstance(member, PanelGroup) else next(panels)
        for member in group.members
    ]
    return stack_horizontally(blocks, gutter, 0) if group.axis == "row" else stack_vertically(blocks, 0, 0)
