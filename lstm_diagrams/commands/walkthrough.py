"""Draw one frame for each stage of a cell, with its equations and a line of explanation."""

import re
from collections.abc import Sequence
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

from lstm_diagrams.analysis.stages import group_stages
from lstm_diagrams.commands.output_names import build_default_name, is_output_pattern
from lstm_diagrams.commands.result import Figure
from lstm_diagrams.common.file_io import StrPath
from lstm_diagrams.common.option_specs import CommandOptions
from lstm_diagrams.diagram.captions import (
    create_legend_footer,
    create_token_header,
    format_alt_text,
    format_caption,
    format_remarks,
)
from lstm_diagrams.diagram.cell_panel import CellPanel, draw_cell_panel
from lstm_diagrams.diagram.emphasis import Emphasis, collect_equation_nodes, select_subgraph
from lstm_diagrams.diagram.equation_table import draw_equation_table
from lstm_diagrams.diagram.step_values import StepValues, read_selected_values
from lstm_diagrams.diagram.token_row import draw_token_row
from lstm_diagrams.importers.subjects import Subject, open_subject
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.scene.fitting import fit_cell_figure, get_panel_gap, has_stacked_panels
from lstm_diagrams.scene.labels import draw_text
from lstm_diagrams.scene.page_layout import (
    SLIDE_TITLE_SIZE,
    Block,
    compose_page,
    draw_heading,
    draw_paragraph,
    draw_rule,
    measure_text_height,
    stack_horizontally,
    stack_vertically,
)
from lstm_diagrams.scene.shapes import Scene
from lstm_diagrams.scene.slide_layout import add_text_columns
from lstm_diagrams.styling.render_context import CAPTION_SIZE, EQUATION_SIZE, RenderContext, Spans
from lstm_diagrams.styling.signal_formatter import SignalFormatter
from lstm_diagrams.typesetting.line_layout import Span, to_plain_text


class Walkthrough(Figure):
    """A `Figure` of all stages on one sheet. Saving it to `DIR/` or `DIR/{}.png` writes one file for each frame.

    Attributes:
        frames: A `Figure` for each stage.
    """

    def __init__(self, scene: Scene, name: str, subject: Subject, frames: Sequence[Figure]) -> None:
        super().__init__(scene, name, [subject])
        self.frames = tuple(frames)

    def render_files(self, path: StrPath) -> dict[Path, bytes]:
        """Return the content of each file that `save` would write for `path`."""
        if not is_output_pattern(path):
            return super().render_files(path)
        return {target: data for frame in self.frames for target, data in frame.render_files(path).items()}

    def _encode(self, suffix: str) -> bytes:
        if suffix != ".pdf" or not (self.scene.page_width and self.scene.page_width.is_slide):
            return super()._encode(suffix)
        from lstm_diagrams.exporters.png_pdf import to_multipage_pdf

        return to_multipage_pdf([frame.scene for frame in self.frames])

    def get_alt_texts(self, count: int) -> list[str]:
        """Return the alt text of the sheet, or of each frame."""
        return [frame.alt for frame in self.frames] if count > 1 else [self.alt]


class _Stage(NamedTuple):
    number: int
    kind: str
    signals: Sequence[str]
    panel: CellPanel


def _find_stage_index(cell: Cell, stage_nodes: Sequence[set[str]], signal: str) -> int:
    """Return the index of the stage that computes `signal`, or else of the first that reads it."""
    for signals in ([signal], cell.consumers[signal]):
        for index, nodes in enumerate(stage_nodes):
            if nodes.intersection(signals):
                return index
    return 0


def _draw_stage_panels(formatter: SignalFormatter, values: StepValues | None) -> list[_Stage]:
    cell, context, stages = formatter.cell, formatter.context, []
    style, fills_page, groups = context.view.style or "olah", has_stacked_panels(context), group_stages(cell)
    stage_nodes = [{node for s in signals for node in collect_equation_nodes(cell, s)} for _, signals in groups]
    stage_indices = {signal: _find_stage_index(cell, stage_nodes, signal) for signal in cell.nodes}
    for index, (kind, signals) in enumerate(groups):
        emphasis = Emphasis(select_subgraph(cell, stage_nodes[index]))
        other_signals = {signal for signal in cell.nodes if stage_indices[signal] != index}
        panel = draw_cell_panel(formatter, style, values, emphasis, fills_page, hidden_callouts=other_signals)
        stages.append(_Stage(index + 1, kind, signals, panel))
    return stages


def _highlight_names(formatter: SignalFormatter, sentence: Spans, signals: Sequence[str]) -> Spans:
    """Return `sentence` with the role names of `signals` in bold and in their colours."""
    colours = {
        name: formatter.get_colours(signal).text
        for signal in signals
        if (name := to_plain_text(formatter.format_role_name(signal)))
    }
    if not colours:
        return sentence
    names = "|".join(map(re.escape, sorted(colours, key=len, reverse=True)))
    return tuple(
        Span(text, colours[text], "bold") if index % 2 else span._replace(text=text)
        for span in sentence
        for index, text in enumerate([span.text] if span.kind == "maths" else re.split(f"({names})", span.text))
        if text
    )


def _draw_sentence(formatter: SignalFormatter, stage: _Stage, width: float) -> Block:
    context = formatter.context
    sentence = context.format_message(f"stage_{stage.kind}_does", context.theme.ink)
    if context.is_slide:
        sentence = _highlight_names(formatter, sentence, stage.signals)
    return draw_paragraph(context, sentence, EQUATION_SIZE if context.is_slide else CAPTION_SIZE, width)


def _draw_equations(formatter: SignalFormatter, values: StepValues | None, stage: _Stage, width: float) -> Block:
    if formatter.context.view.equations is False:
        return Block(0, 0, [])
    return draw_equation_table(formatter, width, values, stage.signals, has_names_above=formatter.context.is_slide)


def _draw_frame_bodies(formatter: SignalFormatter, values: StepValues | None, stages: Sequence[_Stage]) -> list[Block]:
    """Draw each stage's heading, cell and equations, one above the other. All results have one size."""
    context, frame_parts = formatter.context, []
    for stage in stages:
        width = max(
            stage.panel.block.width, min(20, context.available_width / (1 if has_stacked_panels(context) else 2.2))
        )
        number = Span(f"{stage.number}  ", context.theme.muted, "bold")
        title = draw_heading(context, (number, *context.format_message(f"stage_{stage.kind}", context.theme.ink, True)))
        header = stack_vertically([title, _draw_sentence(formatter, stage, width)], 0.1, 0)
        frame_parts.append((header, stage.panel.block, _draw_equations(formatter, values, stage, width)))
    width = max(block.width for parts in frame_parts for block in parts)
    heights = [max(block.height for block in level) for level in zip(*frame_parts, strict=True)]

    def align_part(part: Block, index: int) -> Block:
        return Block(width, heights[index], [part.move_to((width - part.width) / 2 if index else 0, 0)])

    return [stack_vertically([align_part(part, i) for i, part in enumerate(parts)], 0.5) for parts in frame_parts]


def _draw_slide_bodies(
    formatter: SignalFormatter, values: StepValues | None, stages: Sequence[_Stage], text_height: float
) -> list[Block]:
    """Draw each stage's title and number, above its cell and its text column. All results have one size."""
    context = formatter.context

    def draw_column(stage: _Stage, width: float) -> Block:
        sentence, equations = _draw_sentence(formatter, stage, width), _draw_equations(formatter, values, stage, width)
        return (
            stack_vertically([sentence, draw_rule(context, width), equations], 0.5, 0) if equations.height else sentence
        )

    def add_header(stage: _Stage, body: Block) -> Block:
        spans = context.format_message(f"stage_{stage.kind}", context.theme.ink, True)
        title = draw_text(context, spans, SLIDE_TITLE_SIZE, 0, 0.7)
        numbers = [str(other.number) for other in stages]
        chips = draw_token_row(context, numbers, range(stage.number - 1, stage.number), body.width / 3)
        header = Block(body.width, 1.5, [title, chips.move_to(body.width - chips.width, 0.15)])
        return stack_vertically([header, body], 0.2)

    columns = [partial(draw_column, stage) for stage in stages]
    bodies = add_text_columns(context, [stage.panel.block for stage in stages], columns, text_height)
    return list(map(add_header, stages, bodies))


def _compose_scenes(
    opened: Subject, values: StepValues | None, context: RenderContext
) -> tuple[Scene, dict[str, Scene]]:
    """Return the sheet, and the frames by their default file stems."""
    formatter, step_values = SignalFormatter(context, opened), [values] if values else []
    stages = _draw_stage_panels(formatter, values)
    descriptions = [
        f"{number}. {context.messages(f'stage_{kind}')}: {context.messages(f'stage_{kind}_does')}"
        for number, kind, *_ in stages
    ]
    alt = format_alt_text(formatter, context.view.style or "olah", values)
    page_texts = format_caption(formatter, step_values), format_remarks(formatter, step_values)
    headers = create_token_header(formatter, step_values)
    footers = create_legend_footer(formatter, stages[-1].panel.legend_keys, values, False)
    if context.is_slide:
        text_height = measure_text_height(context, *page_texts, headers, footers)
        bodies = _draw_slide_bodies(formatter, values, stages, text_height)
    else:
        bodies = _draw_frame_bodies(formatter, values, stages)

    def compose_frame(body: Block, text: str) -> Scene:
        return compose_page(context, body, opened.name, f"{text} {alt}", *page_texts, headers, footers)

    frames = {
        f"{opened.stem}-{stage.number}-{stage.kind.replace('_', '-')}": compose_frame(body, text)
        for stage, body, text in zip(stages, bodies, descriptions, strict=True)
    }
    if context.is_slide:
        scenes = list(frames.values())
        sheet = stack_vertically([Block(scene.width, scene.height, scene.shapes) for scene in scenes], 0)
        description = " ".join([*descriptions, alt])
        return scenes[0]._replace(height=sheet.height, shapes=sheet.shapes, description=description), frames
    rows = batched(bodies, 1 if has_stacked_panels(context) else 2, strict=False)
    sheet = stack_vertically([stack_horizontally(row, get_panel_gap(context)) for row in rows], 1.4, 0)
    return compose_frame(sheet, " ".join(descriptions)), frames


def walkthrough(subject: Any, *, options: CommandOptions) -> Walkthrough:
    """Draw the cell of `subject` once per computation stage, with the same geometry in every frame."""
    context, opened = RenderContext(options.appearance, options.view), open_subject(subject, options)
    compose_scenes = partial(_compose_scenes, opened, read_selected_values(opened))
    sheet, scenes = fit_cell_figure(context, compose_scenes, "stack_panels")
    if context.page_width and not (context.is_slide or options.view.stack):  # a frame has the whole width to itself
        _, scenes = fit_cell_figure(
            context.replace_options(options.appearance, options.view._replace(stack=True)), compose_scenes
        )
    frames = [Figure(scene, stem, [opened]) for stem, scene in scenes.items()]
    for frame in frames:
        frame.name = frame.base_name  # frames go only to a directory that the user names
    return Walkthrough(sheet, build_default_name([opened], "walkthrough", options), opened, frames)
