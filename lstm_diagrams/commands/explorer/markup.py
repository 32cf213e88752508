"""Write blocks, text and colours as markup for the explorer's page."""

import re
from collections.abc import Iterator

from lstm_diagrams.exporters.colour_schemes import format_colour, render_dark_style
from lstm_diagrams.exporters.svg import SvgWriter, escape_xml, format_coordinate
from lstm_diagrams.scene.labels import create_label
from lstm_diagrams.scene.page_layout import Block
from lstm_diagrams.styling.render_context import RenderContext, Spans
from lstm_diagrams.styling.theme import split_colour
from lstm_diagrams.typesetting.line_layout import to_plain_text

_STEP, _SUBSCRIPTS = re.compile(r"_t([−+]1)?\b"), str.maketrans("t−+1", "ₜ₋₊₁", "_")
_COLOUR_PAIR = re.compile(r"#[0-9a-f]{12}")


def render_inline_svg(writer: SvgWriter, block: Block, alt_text: str = "") -> str:
    """Return `block` as an inline SVG element that CSS sizes. Without `alt_text`, it is marked as decorative."""
    role = f'role="group" aria-label="{escape_xml(alt_text)}"' if alt_text else 'aria-hidden="true"'
    width, height = format_coordinate(block.width), format_coordinate(block.height)
    head = f'viewBox="0 0 {width} {height}" style="--wide:{width}" {role}'
    return f"<svg {head}>{writer.render_fragment(block.shapes)}</svg>" if block.width else ""


def draw_text_line(context: RenderContext, spans: Spans, size: float) -> Block:
    """Return `spans` typeset as a single-line block at font size `size`."""
    line = context.typeset_line(spans, size)
    return Block(line.width, 1.5 * size, [create_label(line, 0, 0.68 * size)])


def format_plain_text(spans: Spans) -> str:
    """Convert `spans` to plain text, with the step as a Unicode subscript."""
    return _STEP.sub(lambda match: match[0].translate(_SUBSCRIPTS), to_plain_text(spans))


def format_css_colour(colour: str) -> str:
    """Return `colour` as a CSS value, which follows the colour scheme if `colour` is a pair."""
    colours = split_colour(colour)
    return f"light-dark({','.join(colours)})" if len(colours) > 1 else colour


def _iterate_markup(data: object) -> Iterator[str]:
    """Yield the strings in the JSON value `data`, with each colour pair as the attributes that the script writes."""
    if isinstance(data, str):
        yield format_colour("fill", data) if _COLOUR_PAIR.fullmatch(data) else data
    elif isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _iterate_markup(item)


def render_page_dark_style(data: object) -> str:
    """Return the `<style>` element for the dark colours of all markup and fills in the JSON value `data`."""
    return render_dark_style("".join(_iterate_markup(data)))
