"""The theme, language and fonts of one figure, and the formatting of its messages and numbers."""

import math
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Literal, Self

from lstm_diagrams.common.errors import attribute_errors
from lstm_diagrams.common.option_specs import Appearance, View
from lstm_diagrams.common.page_width import parse_page_width
from lstm_diagrams.styling.notation import PRODUCT_SYMBOLS
from lstm_diagrams.styling.symbol_assignment import load_convention
from lstm_diagrams.styling.theme import load_theme
from lstm_diagrams.styling.translations import PLACEHOLDER_PATTERN, load_message_catalogue
from lstm_diagrams.typesetting.line_layout import Line, Span, get_typesetter, parse_markup

type Spans = tuple[Span, ...]
# A way to make a figure narrower. scene/fitting.py has their order.
type Reduction = Literal[
    "tighten_gaps",
    "wrap_terminal_names",
    "wrap_layer_names",
    "stack_panels",
    "collapse_outer_cells",
    "hide_folded_view",
    "hide_bar_charts",
    "stack_value_labels",
    "hide_terminal_names",
    "hide_formulas",
    "hide_layer_names",
]

# Font sizes, in scene units.
TITLE_SIZE, CAPTION_SIZE, WIRE_SYMBOL_SIZE, EQUATION_SIZE, TEXT_SIZE = 0.84, 0.66, 0.8, 0.74, 0.56
CELL_FONT_SIZE = 0.66  # the smallest in a figure of cells that has a page width
MIDLINE_RATIO = 0.34  # the distance from the baseline to the middle of a line, as a fraction of the font size

# By message key: the placeholders that hold the index of a step, which is printed counting from `step_base`.
_STEP_PLACEHOLDERS = {
    **dict.fromkeys(("only_step", "step_number", "loss", "loss_hidden", "loss_token"), ("step",)),
    "step_of": ("step", "base", "top"),
    "steps_of": ("first", "last", "base", "top"),
    "curve_ends": ("first", "last"),
    "text_cut": ("last",),
}


class RenderContext:
    def __init__(self, appearance: Appearance, view: View) -> None:
        self.appearance, self.view = appearance, view
        with attribute_errors("theme"):
            self.theme = load_theme(appearance.theme)
        with attribute_errors("lang"):
            self.messages = load_message_catalogue(appearance.lang)
        with attribute_errors("font"):
            self.typesetter = get_typesetter(self.messages.script, appearance.font)
        self.page_width = parse_page_width(appearance.width) if appearance.width else None
        # With a page width, this font size is printed at 7 pt or 11 px, which sets the size of a scene unit.
        self.min_font_size = TEXT_SIZE if self.page_width else 0.0
        self.reductions = frozenset[Reduction]()
        self.plot_width: float | None = None  # of a chart's time axis, if a page width sets it

    def _replace(self, **attributes: object) -> Self:
        context = object.__new__(type(self))
        vars(context).update(vars(self), **attributes)
        return context

    def replace_min_font_size(self, size: float) -> Self:
        """Return a copy whose smallest text has `size` in scene units."""
        return self._replace(min_font_size=size)

    def replace_plot_width(self, width: float) -> Self:
        """Return a copy whose charts have a time axis of `width`."""
        return self._replace(plot_width=width)

    def replace_options(self, appearance: Appearance, view: View) -> Self:
        """Return a copy with `appearance` and `view`. The theme, language, fonts and width must be unchanged."""
        return self._replace(appearance=appearance, view=view)

    def apply_reductions(self, reductions: Iterable[Reduction]) -> Self:
        """Return a copy that draws with `reductions`."""
        return self._replace(reductions=frozenset(reductions))

    @property
    def is_slide(self) -> bool:
        return self.page_width is not None and self.page_width.is_slide

    @property
    def scene_width(self) -> float:
        """The page width in scene units, or infinity. It is rounded down, so that no text falls below the minimum."""
        if self.page_width is None:
            return math.inf
        return math.floor(1000 * self.min_font_size * self.page_width.pixels / self.page_width.font_pixels) / 1000

    @property
    def available_width(self) -> float:
        """`scene_width` minus the margins. In print output, the enclosing document provides the margins."""
        if self.is_slide:
            return 0.945 * self.scene_width
        return (0.994 if self.page_width and self.page_width.is_print else 0.988) * self.scene_width

    @property
    def text_size(self) -> float:
        """The font size of names and remarks."""
        return max(TEXT_SIZE, self.min_font_size)

    def typeset_line(self, spans: Sequence[Span], size: float) -> Line:
        """Typeset `spans` on one line at `size`, or at `min_font_size` if that is larger."""
        return self.typesetter.typeset_line(spans, max(size, self.min_font_size))

    @property
    def node_product_symbol(self) -> str:
        """The LaTeX symbol of a product node: the product_symbol option, else ⊙ if the notation uses it, else ⊗."""
        if symbol := self.appearance.product_symbol:
            return PRODUCT_SYMBOLS[symbol]
        return r"\odot" if load_convention(self.appearance.notation).product == r"\odot" else r"\otimes"

    def format_step(self, step: int) -> str:
        """Return the number that is printed for the step with the index `step`."""
        return str(step + self.appearance.step_base)

    def format_message(self, key: str, colour: str | None = None, bold: bool = False, /, **values: object) -> Spans:
        """Format the message `key`, by default in the muted colour. Each of `values` is spans or a plain value."""
        for name in _STEP_PLACEHOLDERS.get(key, ()):
            if isinstance(step := 0 if name == "base" else values[name], Integral):
                values[name] = self.format_step(int(step))
        spans: list[Span] = []
        for span in parse_markup(self.messages.messages[key], colour or self.theme.muted, bold):
            for index, part in enumerate([span.text] if span.kind == "maths" else PLACEHOLDER_PATTERN.split(span.text)):
                content = values[part] if index % 2 else part  # odd parts are the names of placeholders
                if isinstance(content, tuple):
                    spans += content
                elif spans and spans[-1][1:] == span[1:]:  # same colour and kind
                    spans[-1] = span._replace(text=spans[-1].text + str(content))
                elif str(content):
                    spans.append(span._replace(text=str(content)))
        return tuple(spans)


def format_value(value: float, small: bool = False, extra_digits: int = 0) -> str:
    """Format `value` in at most eight characters, with a Unicode minus. `small` keeps the digits of a value near zero.

    `extra_digits` appends up to that many digits, without trailing zeros.
    """
    magnitude = abs(value)
    if magnitude == float("inf"):
        text = "-∞" if value < 0 else "∞"
    elif magnitude >= 99_999.5 or (small and 0 < magnitude < 0.00995):
        decimals = 1 if 1e-99 < magnitude < 1e99 else 0
        digits, _, exponent = f"{value:.{decimals}e}".partition("e")
        text = f"{digits}e{int(exponent)}"
    elif small and 0 < magnitude < 0.0995:
        text = f"{value:.3f}"
    elif magnitude < 99.995:
        text = f"{value:z.2f}"
    else:
        text = f"{value:.1f}" if magnitude < 999.95 else f"{value:.0f}"
    if extra_digits and math.isfinite(value):
        text = _append_digits(value, text, extra_digits)
    return text.replace("-", "−")


def count_exact_digits(values: Sequence[float]) -> int:
    """Return the `extra_digits` that print `values` in full if all are short decimals, such as 3.005, and else 0."""
    return 2 if all(abs(value - round(value, 4)) < 1e-12 for value in values) else 0


def _append_digits(value: float, text: str, extra_digits: int) -> str:
    mantissa, is_scientific, _ = text.partition("e")
    decimals = len(mantissa.partition(".")[2]) + extra_digits
    precise = f"{value:z.{decimals}{'e' if is_scientific else 'f'}}"
    if float(precise) == float(text):
        return text
    mantissa, _, power = precise.partition("e")
    mantissa = mantissa.rstrip("0").removesuffix(".")
    return f"{mantissa}e{int(power)}" if power else mantissa
