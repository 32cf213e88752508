"""Play the annotated cell step by step, over a strip of the input."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

from lstm_diagrams.commands.animation.equation_alignment import align_equation_tables
from lstm_diagrams.commands.animation.timeline import Timeline
from lstm_diagrams.commands.output_names import build_default_name
from lstm_diagrams.commands.result import Result
from lstm_diagrams.commands.step_limits import check_gif_limits, check_step_count, check_value_count
from lstm_diagrams.common import limits
from lstm_diagrams.common.option_specs import CommandOptions
from lstm_diagrams.common.progress import track_progress
from lstm_diagrams.diagram.captions import create_legend_footer, format_alt_text, format_caption, format_remarks
from lstm_diagrams.diagram.cell_panel import compute_emphasis, draw_cell_panel
from lstm_diagrams.diagram.equation_table import draw_equation_table
from lstm_diagrams.diagram.step_values import StepValues, read_values
from lstm_diagrams.exporters.animated_svg import render_animated_svg
from lstm_diagrams.importers.subjects import Subject, open_subject
from lstm_diagrams.runtime.validation import resolve_steps
from lstm_diagrams.scene.fitting import fit_cell_figure
from lstm_diagrams.scene.page_layout import Block, compose_page, join_messages
from lstm_diagrams.scene.shapes import Scene
from lstm_diagrams.styling.render_context import RenderContext
from lstm_diagrams.styling.signal_formatter import SignalFormatter

_MAX_FRAME_MS, _MIN_FRAME_MS, _TARGET_LOOP_MS = 1500, 400, 14_000


class Animation(Result):
    """An animation, which `save` writes as .gif or .svg. It plays in a notebook.

    Attributes:
        scenes: The frame of each step, in playback order.
        durations: The duration of each frame, in milliseconds.
    """

    suffixes = (".gif", ".svg")

    def __init__(self, scenes: Mapping[int, Scene], name: str, subject: Subject) -> None:
        super().__init__(name, [subject])
        self.scenes, self.alt = scenes, next(iter(scenes.values())).description
        duration = min(_MAX_FRAME_MS, max(_MIN_FRAME_MS, round(_TARGET_LOOP_MS // len(scenes), -2)))
        self.durations = (
            *[duration] * (len(scenes) - 1),
            duration + _MAX_FRAME_MS,
        )  # a pause marks the end of the loop

    def _encode(self, suffix: str) -> bytes:
        if suffix == ".svg":
            return render_animated_svg(self.scenes, self.durations).encode()
        from lstm_diagrams.exporters.gif import render_gif

        check_gif_limits(next(iter(self.scenes.values())), range(min(self.scenes), max(self.scenes) + 1))
        return render_gif(self.scenes, self.durations)

    def _repr_svg_(self) -> str:
        return self.to_svg()


def _check_limits(options: CommandOptions, subject: Subject, step_count: int) -> None:
    steps, limit = resolve_steps(options.selection.steps, step_count), limits.ANIMATION_STEPS
    check_step_count(steps, limit, f"{subject.name}: {len(steps):,} steps exceed an animation's limit of {limit:,}")
    check_value_count([subject], steps, limits.ANIMATION_NUMBERS, "an animation")


def _create_frame_painter(
    opened: Subject, step_values: Sequence[StepValues], context: RenderContext
) -> Callable[[StepValues], Scene]:
    """Return a function that draws one step's frame. Raise PageOverflowError if the frames exceed the page width."""
    formatter, style = SignalFormatter(context, opened), context.view.style or "olah"
    emphasis, timeline = compute_emphasis(formatter, step_values[0]), cache(partial(Timeline, formatter, step_values))
    direction_remarks = [context.format_message("runs_leftward")] if opened.is_backward else []
    alt = f"{context.messages('animation_alt')} {format_alt_text(formatter, style)}"
    page_texts = (
        alt,
        format_caption(formatter, step_values),
        join_messages(context, [*direction_remarks, format_remarks(formatter, step_values)], "space"),
    )

    @cache
    def draw_equation_tables(width: float) -> list[Block]:
        tables = [
            draw_equation_table(formatter, width, values, highlighted=emphasis.highlighted) for values in step_values
        ]
        if context.page_width is None:
            return align_equation_tables(tables)
        size = max(table.width for table in tables), max(table.height for table in tables)
        return [Block(*size, table.shapes) for table in tables]

    def draw_frame(values: StepValues) -> Scene:
        drawn = draw_cell_panel(formatter, style, values, emphasis)
        footers: list[Callable[[float], Block]] = [
            lambda width: timeline(width).draw_step(values.step),
            *(
                [lambda width: draw_equation_tables(width)[values.step - step_values[0].step]]
                if context.view.equations
                else []
            ),
            *create_legend_footer(formatter, drawn.legend_keys, values, has_full_legend=False),
        ]
        return compose_page(context, drawn.block, opened.name, *page_texts, footers=footers)

    if context.page_width:
        draw_frame(step_values[0])
    return draw_frame


def animate(subject: Any, *, options: CommandOptions) -> Animation:
    """Show a cell with its values, step by step, as a GIF or an animated SVG."""
    context, style = RenderContext(options.appearance, options.view), options.view.style or "olah"
    opened = open_subject(subject, options, run=True, validate=partial(_check_limits, options))
    assert opened.trace is not None
    steps = resolve_steps(options.selection.steps, opened.trace.steps)
    step_values = read_values(opened, steps)
    draw_frame = fit_cell_figure(context, partial(_create_frame_painter, opened, step_values))
    playback_order = step_values[::-1] if opened.is_backward else step_values
    scenes = {values.step: draw_frame(values) for values in track_progress(playback_order, "Drawing the steps")}
    return Animation(scenes, build_default_name([opened], f"{style}-animation", options.replace(style=None)), opened)
