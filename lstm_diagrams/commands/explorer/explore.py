"""Write one self-contained page on which to move through a run."""

import html
import json
import re
import zlib
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from lstm_diagrams.charts.axes import round_up_stride, select_multiples
from lstm_diagrams.charts.time_axis import has_word_tokens
from lstm_diagrams.commands.explorer.markup import (
    draw_text_line,
    format_css_colour,
    render_inline_svg,
    render_page_dark_style,
)
from lstm_diagrams.commands.explorer.slots import SlotRenderContext, outline_number_characters, outline_text
from lstm_diagrams.commands.explorer.view import ExplorerView
from lstm_diagrams.commands.output_names import build_default_name
from lstm_diagrams.commands.result import Result
from lstm_diagrams.commands.step_limits import check_value_count
from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.common.file_io import TEMPLATE_DIRECTORY
from lstm_diagrams.common.option_specs import CommandOptions, Selection
from lstm_diagrams.common.progress import track_progress
from lstm_diagrams.diagram.token_row import create_step_formatter
from lstm_diagrams.exporters.svg import SvgWriter, escape_xml
from lstm_diagrams.importers.subjects import Subject, open_subject
from lstm_diagrams.runtime.validation import resolve_index, resolve_steps
from lstm_diagrams.styling.render_context import TITLE_SIZE, RenderContext
from lstm_diagrams.styling.theme import split_colour
from lstm_diagrams.typesetting.line_layout import Span, parse_markup, to_plain_text

_SCRIPTS = ("slots.js", "pointing.js", "saving.js", "layout.js", "heatmap.js", "controls.js")
_COLOURS = ("background", "ink", "muted", "body", "border", "rule", "card", "accent")
_PHRASES = ("step_of", "unit", "range", "explorer_play", "explorer_pause", "forward", "backward")
_FIELD = re.compile(r"\{\{(\w+)\}\}")
_MAX_TICKS = 10  # below the heatmap
# A sandboxed page cannot resize its frame, so the frame subscribes to the page's height.
_FRAME_ONLOAD = (
    "window.addEventListener('message', (event) => {"
    " if (event.source === this.contentWindow) this.style.height = event.data.explorerHeight + 'px' });"
    " this.contentWindow.postMessage('observeHeight', '*')"
)


class Explorer(Result):
    """A self-contained interactive page, which `save` writes as .html. It displays itself in a notebook."""

    suffixes = (".html",)

    def __init__(self, page: str, name: str, subject: Subject) -> None:
        super().__init__(name, [subject])
        self._page = page

    def to_html(self) -> str:
        """Return the page as an HTML document."""
        return self._page

    def _encode(self, suffix: str) -> bytes:
        return self._page.encode()

    def _repr_html_(self) -> str:
        return self.render_html_element()

    def render_html_element(self) -> str:
        """Return the page inside a sandboxed iframe that resizes to the page's height."""
        return (
            f'<iframe title="{escape_xml(self.name)}" sandbox="allow-scripts allow-downloads"'
            f' style="width:100%;height:980px;border:0" onload="{_FRAME_ONLOAD}"'
            f' srcdoc="{html.escape(self._page)}"></iframe>'
        )


def _iterate_layer_directions(opened: Subject) -> Iterator[Subject]:
    """Yield the subject once for each of its layers and directions."""
    assert opened.model is not None
    for index, layer in enumerate(opened.model.layers):
        for layer_direction in layer.directions:
            labels = _filter_labels(opened._replace(cell=layer_direction.cell), opened.model.labels)
            yield opened._replace(
                cell=layer_direction.cell, labels=labels, layer=index, is_backward=layer_direction.is_backward
            )


def _filter_labels(subject: Subject, labels: Mapping[str, str]) -> dict[str, str]:
    return {
        name: text for name, text in labels.items() if name in subject.cell.nodes or name in subject.cell.parameters
    }


def _create_view(
    view_subject: Subject, opened: Subject, options: CommandOptions, steps: range, writer: SvgWriter
) -> ExplorerView:
    """Return the view of `view_subject`. Unless it is the selection `opened`, drop `unit` and inapplicable labels."""
    appearance = options.appearance
    if (view_subject.layer, view_subject.is_backward) != (opened.layer, opened.is_backward):
        view_subject = view_subject._replace(selection=opened.selection._replace(unit=None))
    if view_subject.cell != opened.cell:
        appearance = appearance._replace(
            label=_filter_labels(view_subject, appearance.label),
            display_name=_filter_labels(view_subject, appearance.display_name),
        )
    return ExplorerView(view_subject, SlotRenderContext(appearance, options.view), steps, writer)


def _get_initial_step(selection: Selection, steps: range, step_count: int) -> int:
    step = steps[-1] if selection.step is None else resolve_index(selection.step, step_count, "step")
    if step not in steps:
        cause = f"{format_option('step', selection.step)} is outside {format_option('steps', selection.steps)}"
        raise Error(f"{cause}. Choose from {steps[0]} to {steps[-1]}.", option="step")
    return step


def _check_limits(options: CommandOptions, subject: Subject, step_count: int) -> None:
    steps = resolve_steps(options.selection.steps, step_count)
    _get_initial_step(options.selection, steps, step_count)
    check_value_count(list(_iterate_layer_directions(subject)), steps, limits.EXPLORER_NUMBERS, "an explorer")


def _render_page(context: RenderContext, title: str, heading: str, glyphs: str, data: dict[str, Any]) -> str:
    def read_template(name: str) -> str:
        return (TEMPLATE_DIRECTORY / "explorer" / name).read_text("utf-8")

    theme, appearance = context.theme, context.appearance
    schemes = [
        "dark" if sum(bytes.fromhex(background[1:])) < sum(bytes.fromhex(ink[1:])) else "light"
        for background, ink in zip(split_colour(theme.background), split_colour(theme.ink), strict=True)
    ]
    colours = [f"--{name}:{format_css_colour(getattr(theme, name))}" for name in _COLOURS]
    settings = [
        f"--page:{'transparent' if appearance.transparent else 'var(--background)'}",
        f"--scale:{appearance.scale}",
        f"--scheme:{' '.join(schemes)}",
    ]
    fields = {
        "lang": context.messages.script,
        "title": escape_xml(title),
        "heading": heading,
        "theme": ";".join([*colours, *settings]),
        "dark_style": render_page_dark_style([heading, data]),
        "style": read_template("page.css"),
        "glyphs": glyphs,
        # Escaping "<" keeps user text from closing the script element.
        "data": json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        "script": "\n".join(map(read_template, _SCRIPTS)),
    }
    return _FIELD.sub(
        lambda m: fields[m[1]] if m[1] in fields else escape_xml(context.messages(m[1])), read_template("page.html")
    )


def explore(subject: Any, *, options: CommandOptions) -> Explorer:
    """Make one HTML page with both styles, the equations and a heatmap, for every step, unit, layer and direction."""
    context, opened = (
        RenderContext(options.appearance, options.view),
        open_subject(subject, options, run=True, validate=partial(_check_limits, options)),
    )
    assert opened.trace is not None
    steps, view_subjects = (
        resolve_steps(options.selection.steps, opened.trace.steps),
        list(_iterate_layer_directions(opened)),
    )
    step = _get_initial_step(options.selection, steps, opened.trace.steps)
    writer = SvgWriter("glyph")
    views = [_create_view(view_subject, opened, options, steps, writer) for view_subject in view_subjects]
    initial_view = [(view_subject.layer, view_subject.is_backward) for view_subject in view_subjects].index(
        (opened.layer, opened.is_backward)
    )
    tokens = list(map(create_step_formatter(context, opened.trace.tokens), steps)) if opened.trace.tokens else []
    gap = 0.3 if has_word_tokens(tokens) else 0.06
    data = {
        "name": opened.stem,
        "steps": {
            "first": steps[0],
            "last": steps[-1],
            "total": opened.trace.steps,
            "base": options.appearance.step_base,
        },
        "ticks": list(select_multiples(round_up_stride(len(steps) / _MAX_TICKS), steps, options.appearance.step_base)),
        "start": {"view": initial_view, "step": step, "unit": views[initial_view].unit},
        "views": [view.serialize() for view in track_progress(views, "Drawing the layers")],
        "tokens": tokens,
        "numberOutlines": outline_number_characters(context),
        "tokenOutlines": [(token, outline_text(context, Span(token), gap)) for token in dict.fromkeys(tokens)],
        "words": {key: context.messages(key) for key in _PHRASES},
    }
    title, heading = context.messages("explorer_title", name=opened.name), escape_xml(opened.name)
    if spans := parse_markup(options.appearance.title or "", context.theme.ink, bold=True):
        title = to_plain_text(spans)
        heading = render_inline_svg(writer, draw_text_line(context, spans, TITLE_SIZE), title)
    glyphs = writer.render_definitions()
    data["idPrefix"] = f"g{zlib.crc32(glyphs.encode()):08x}"
    return Explorer(
        _render_page(context, title, heading, glyphs, data), build_default_name([opened], "explorer", options), opened
    )
