"""Write a scene as a TikZ picture that compiles alone and can also be input in a paper."""

import io
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.exporters import latex_text as tex
from lstm_diagrams.exporters.svg import format_coordinate
from lstm_diagrams.scene.shapes import PIXELS_PER_U, Circle, Group, Image, Paint, Path, Rect, Scene, Shape, Text
from lstm_diagrams.styling.theme import get_light_colour
from lstm_diagrams.typesetting.fonts import EM, Glyph
from lstm_diagrams.typesetting.line_layout import Line, TextRun

_POINTS_PER_U = PIXELS_PER_U * 72.27 / 96
_MAX_LENGTH_POINTS = 8000  # points: half of TeX's largest length
_FONT_SIZE_POINTS = 10  # points; all text is set at this size and then scaled
# LaTeX's sans is smaller and narrower than Inter, its maths wider than STIX.
# Span kind: (enlargement, the maximum factor by which text is widened to fill its width).
_FIT = {"words": (1.07, 1.16), "bold": (1.07, 1.16), "maths": (0.95, 1.06)}

_PREAMBLE = r"""% A figure by lstm-diagrams. It compiles alone: pdflatex FILE.tex
% In a paper: \usepackage{tikz,amsmath,amssymb}, then %INPUT%
\expandafter\ifx\csname @nodocument\endcsname\relax
  \def\lstmbegin{}\def\lstmend{}%
\else
  \def\lstmbegin{\documentclass{standalone}\usepackage{tikz,amsmath,amssymb}\begin{document}}%
  \def\lstmend{\end{document}}%
\fi
\lstmbegin
"""
_MACROS = r"""% \lstmfit{room}{most widening}{text}: text never outgrows its room, whatever the paper's fonts are.
\def\lstmfit#1#2#3{\sbox0{\vphantom{x}\kern.01pt #3}%
  \edef\lstmwidth{\ifdim#2\wd0<#1 \the\dimexpr#2\wd0\relax\else#1\fi}\resizebox{\lstmwidth}{\height}{\usebox0}}
% \lstmcev{x}: \vec, pointing left.
\def\lstmcev#1{\mathpalette\lstmmirror{#1}}
\def\lstmmirror#1#2{\mkern3mu\reflectbox{$#1\vec{\reflectbox{$#1\mkern-3mu#2\mkern3mu$}}$}\mkern-3mu}
% \lstmglyph{colour}{x}{y}{scale}{number}: a character that pdflatex lacks, as an outline.
\def\lstmglyph#1#2#3#4#5{\pgfscope\pgfsetfillcolor{#1}\pgflowlevel{\pgftransformcm{#4}{0}{0}{#4}{\pgfpointxy{#2}{#3}}}%
  \csname lstmglyph#5\endcsname\pgfusepathqfill\endpgfscope}
% \lstmpixel{colour}{left}{top}{right}{bottom}
\def\lstmpixel#1#2#3#4#5{\pgfsetfillcolor{#1}%
  \pgfpathrectanglecorners{\pgfpointxy{#2}{#3}}{\pgfpointxy{#4}{#5}}\pgfusepathqfill}"""
_PGF_COMMANDS = {"M": r"\pgfpathqmoveto", "L": r"\pgfpathqlineto", "C": r"\pgfpathqcurveto", "Z": r"\pgfpathclose"}


class _Transform(NamedTuple):
    """The accumulated translation and scale of the enclosing groups, applied here as TikZ does not scale strokes."""

    x: float = 0.0
    y: float = 0.0
    scale: float = 1.0

    def apply_to_point(self, x: float, y: float) -> tuple[float, float]:
        return self.x + x * self.scale, self.y + y * self.scale

    def format_point(self, x: float, y: float) -> str:
        return "({},{})".format(*map(format_coordinate, self.apply_to_point(x, y)))

    def format_arguments(self, x: float, y: float) -> str:
        return "{{{}}}{{{}}}".format(*map(format_coordinate, self.apply_to_point(x, y)))


def _format_glyph_outline(glyph: Glyph) -> str:
    """Return a glyph as PGF's quick path commands."""
    steps = []
    current_point: Sequence[float] = (0, 0)
    for letter, coordinates in glyph.outline:
        points: Sequence[float] = coordinates
        if letter == "Q":
            controls = [
                (end + 2 * control) / 3
                for end, control in zip((*current_point, *coordinates[2:]), coordinates[:2] * 2, strict=True)
            ]
            letter, points = "C", (*controls, *coordinates[2:])
        steps.append(
            _PGF_COMMANDS[letter]
            + "".join(f"{{{format_coordinate(value * _FONT_SIZE_POINTS / EM, 2)}pt}}" for value in points)
        )
        current_point = points[-2:] or current_point
    return "%\n  ".join(steps)


class _TikzWriter:
    def __init__(self, unit: float, has_min_font_size: bool) -> None:
        self._unit, self._has_min_font_size = unit, has_min_font_size
        self._colours: dict[str, None] = {}
        self._glyphs: dict[Glyph, int] = {}
        self._rectangle_count = 0

    def render_definitions(self) -> Iterator[str]:
        for colour in dict.fromkeys(map(get_light_colour, self._colours)):
            yield rf"\definecolor{{{tex.get_colour_name(colour)}}}{{HTML}}{{{colour[1:].upper()}}}"
        for glyph, index in self._glyphs.items():
            yield rf"\expandafter\def\csname lstmglyph{index}\endcsname{{{_format_glyph_outline(glyph)}}}"

    def _register_colour(self, colour: str) -> str:
        self._colours[colour] = None
        return tex.get_colour_name(colour)

    def _format_length(self, length: float, transform: _Transform) -> str:
        return format_coordinate(length * transform.scale * self._unit) + "pt"

    def _render_path(self, paint: Paint, transform: _Transform, path: str, *extra: str) -> str:
        options = [f"fill={self._register_colour(paint.fill)}"] if paint.fill else []
        if paint.stroke and paint.width:
            options += [
                f"draw={self._register_colour(paint.stroke)}",
                f"line width={self._format_length(paint.width, transform)}",
            ]
            if paint.dash:
                lengths = enumerate(paint.dash * (1 + len(paint.dash) % 2))
                pattern = (
                    f"{'off' if index % 2 else 'on'} {self._format_length(length, transform)}"
                    for index, length in lengths
                )
                options.append("dash pattern=" + " ".join(pattern))
        return rf"\path[{', '.join([*options, *extra])}] {path};"

    def render_shapes(self, shapes: Sequence[Shape], transform: _Transform) -> Iterator[str]:
        for shape in shapes:
            match shape:
                case Group():
                    inner = _Transform(*transform.apply_to_point(shape.x, shape.y), transform.scale * shape.scale)
                    lines = list(self.render_shapes(shape.children, inner))
                    if lines and shape.opacity != 1:
                        opening = rf"\begin{{scope}}[transparency group, opacity={format_coordinate(shape.opacity)}]"
                        lines = [opening, *lines, r"\end{scope}"]
                    yield from lines
                case Rect(x, y, width, height, paint, radius):
                    radius = min(radius, width / 2, height / 2)
                    corners = [f"rounded corners={self._format_length(radius, transform)}"] if radius > 0 else []
                    path = f"{transform.format_point(x, y)} rectangle {transform.format_point(x + width, y + height)}"
                    yield self._render_path(paint, transform, path, *corners)
                case Circle(x, y, radius, paint):
                    yield self._render_path(
                        paint,
                        transform,
                        f"{transform.format_point(x, y)} circle[radius={self._format_length(radius, transform)}]",
                    )
                case Path(commands, paint):
                    forms = {"M": "{}", "L": "-- {}", "C": ".. controls {} and {} .. {}", "Z": "-- cycle"}
                    steps = [
                        forms[letter].format(*map(transform.format_point, at[::2], at[1::2]))
                        for letter, *at in commands
                    ]
                    rows = (" ".join(steps[start : start + 8]) for start in range(0, len(steps), 8))
                    yield self._render_path(paint, transform, "\n  ".join(rows))
                case Text(line, x, y):
                    inner = _Transform(*transform.apply_to_point(x, y), transform.scale * line.size / EM)
                    for text_run in line.runs:
                        yield from self._render_text_run(line, text_run, inner)
                case Image():
                    yield from self._render_image(shape, transform)

    def _render_text_run(self, line: Line, text_run: TextRun, transform: _Transform) -> Iterator[str]:
        """Typeset `text_run` with LaTeX if it has all the characters, and as glyph outlines otherwise."""
        glyphs = [positioned for positioned in line.glyphs if positioned.span in text_run.spans]
        if not glyphs:
            return
        scale = transform.scale * self._unit * EM / _FONT_SIZE_POINTS
        span = line.spans[text_run.spans.start]
        enlargement, widening = _FIT[span.kind]
        if self._has_min_font_size:
            enlargement = max(enlargement, 1.0)
        available_width = (text_run.end - text_run.start) * _FONT_SIZE_POINTS / EM / enlargement
        colours = [span.colour for span in line.spans]
        self._colours.update(dict.fromkeys(colours))
        source = _format_run_source(line, text_run) if 0 < available_width < _MAX_LENGTH_POINTS else None
        if source is None:
            for glyph, x, y, size, span_index in glyphs:
                index = self._glyphs.setdefault(glyph, len(self._glyphs))
                colour = self._register_colour(colours[span_index])
                position = transform.format_arguments(x, -y)
                yield rf"\lstmglyph{{{colour}}}{position}{{{format_coordinate(scale * size, 4)}}}{{{index}}}"
        else:
            options = f"text={self._register_colour(span.colour)}, scale={format_coordinate(scale * enlargement, 4)}"
            middle = transform.format_point((text_run.start + text_run.end) / 2, 0)
            width = format_coordinate(available_width, 2)
            yield rf"\node[{options}] at {middle} {{\lstmfit{{{width}pt}}{{{widening}}}{{{source}}}}};"

    def _render_image(self, image: Image, transform: _Transform) -> Iterator[str]:
        """Draw `image` with one rectangle for each run of equal pixels."""
        import PIL.Image

        pixels = PIL.Image.open(io.BytesIO(image.png)).convert("RGBA")
        data, columns, rows = pixels.tobytes(), pixels.width, pixels.height

        def format_corner(column: float, row: float) -> str:
            x, y = min(column / columns, 1), min(row / rows, 1)
            return transform.format_arguments(image.x + x * image.width, image.y + y * image.height)

        for row in range(rows):
            start = 0
            for pixel, run in groupby(data[4 * at : 4 * at + 4] for at in range(row * columns, (row + 1) * columns)):
                end = start + len(list(run))
                self._rectangle_count += 1
                if self._rectangle_count > limits.TIKZ_RECTANGLES:
                    raise Error(
                        f"This figure needs more than {limits.TIKZ_RECTANGLES:,} rectangles, the limit for TikZ output."
                        f" Save it as PDF and use \\includegraphics, or show fewer {format_option('steps')}."
                    )
                # Later rectangles cover the overlap, which keeps viewers from showing seams.
                if pixel[3]:
                    colour = self._register_colour("#" + pixel[:3].hex())
                    yield rf"\lstmpixel{{{colour}}}{format_corner(start, row)}{format_corner(end + 0.3, row + 1.3)}"
                start = end


def _format_run_source(line: Line, text_run: TextRun) -> str | None:
    span = line.spans[text_run.spans.start]
    try:
        if span.kind == "maths":
            return f"${tex.format_formula(text_run.formula, [span.colour for span in line.spans], span.colour)}$"
        return (r"\sffamily\bfseries " if span.kind == "bold" else r"\sffamily ") + tex.format_text(span.text)
    except tex.UnsupportedCharacterError:
        return None


def to_tikz(scene: Scene) -> str:
    """Return a scene as a LaTeX file."""
    unit = min(_POINTS_PER_U * scene.scale, _MAX_LENGTH_POINTS / max(scene.width, scene.height))
    if scene.page_width and scene.page_width.unit == "pt":  # as in \the\columnwidth: TeX's points, not PostScript's
        unit *= 72 / 72.27
    writer = _TikzWriter(unit, scene.page_width is not None)
    background = [Rect(0, 0, scene.width, scene.height, Paint(scene.background))] if scene.background else []
    body = list(writer.render_shapes([*background, *scene.shapes], _Transform()))
    lines = [
        rf"\begin{{tikzpicture}}[x={format_coordinate(unit)}pt, y=-{format_coordinate(unit)}pt, line join=round,",
        rf"  every node/.style={{anchor=base, inner sep=0pt,"
        rf" font=\normalfont\fontsize{{{_FONT_SIZE_POINTS}}}{{12}}\selectfont}}]",
        _MACROS,
        *writer.render_definitions(),
        rf"\useasboundingbox (0,0) rectangle {_Transform().format_point(scene.width, scene.height)};",
        *body,
        r"\end{tikzpicture}%",
        r"\lstmend",
    ]
    inclusion = r"\input{FILE.tex}" if scene.page_width else r"\resizebox{\linewidth}{!}{\input{FILE.tex}}"
    return _PREAMBLE.replace("%INPUT%", inclusion) + "\n".join(lines) + "\n"
