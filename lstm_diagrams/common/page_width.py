"""The value of the `width` option: a length with a unit, or a slide."""

import math
import re
from typing import NamedTuple

_PIXELS_PER_UNIT = {"mm": 96 / 25.4, "cm": 96 / 2.54, "in": 96.0, "pt": 96 / 72, "px": 1.0, "slide": 1.0}
_PRINT_FONT_POINTS, _SCREEN_FONT_PIXELS = 7, 11
_SLIDE_PIXELS, _SLIDE_FONT_PIXELS = 1920, 32
_MAX_PIXELS = 20_000


class PageWidth(NamedTuple):
    length: float
    unit: str

    def __str__(self) -> str:
        return "slide" if self.is_slide else f"{self.length:g}{self.unit}"

    @property
    def is_slide(self) -> bool:
        return self.unit == "slide"

    @property
    def is_print(self) -> bool:
        return self.unit not in ("px", "slide")

    @property
    def pixels(self) -> float:
        """The width in CSS pixels, 96 to the inch."""
        return self.length * _PIXELS_PER_UNIT[self.unit]

    @property
    def font_pixels(self) -> float:
        """The size of the smallest text, in CSS pixels."""
        if self.is_slide:
            return _SLIDE_FONT_PIXELS
        return _PRINT_FONT_POINTS * _PIXELS_PER_UNIT["pt"] if self.is_print else _SCREEN_FONT_PIXELS

    def scale_up(self, factor: float) -> PageWidth:
        """Return `factor` times this width, rounded up to a whole unit, or to a tenth of a centimetre or an inch."""
        steps_per_unit = 10 if self.unit in ("cm", "in") else 1
        return self._replace(length=math.ceil(self.length * factor * steps_per_unit) / steps_per_unit)


def parse_page_width(text: str) -> PageWidth:
    """Parse "85mm", "8.5cm", "3.3in", "240pt", "700px" or "slide". Raise ValueError for any other `text`."""
    if text.lower() == "slide":
        return PageWidth(_SLIDE_PIXELS, "slide")
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?(mm|cm|in|pt|px)", text.lower(), re.ASCII)
    if not match:
        raise ValueError("expected a length with its unit, such as 85mm, 3.3in, 240pt or 700px, or slide.")
    width = PageWidth(float(match[1]), match[2])
    if not 1 <= width.pixels <= _MAX_PIXELS:
        raise ValueError(f"expected a length from 1px to {_MAX_PIXELS:,}px.")
    return width
