"""Map values to colours."""

import io
import math
from typing import NamedTuple

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.roles import find_roles
from lstm_diagrams.runtime.layers import Array
from lstm_diagrams.scene.shapes import Image
from lstm_diagrams.styling.theme import SignalColours, Theme, join_colours, mix_colours, split_colour

LEVELS = 65  # odd, so that zero has a colour of its own
_MIN_CONTRAST = 4.5  # which black or white reaches on any colour
_ROUND_MANTISSAS = (1, 1.5, 2, 3, 4, 5, 6, 8, 10)


class ColourScale(NamedTuple):
    """Evenly spaced colours from `low` to `high`. If `clipped`, values outside that range take the end colours."""

    low: float
    high: float
    colours: tuple[str, ...]
    clipped: bool = False
    is_square_root: bool = False  # for a scale centred on zero: the colour follows the magnitude's square root

    def compute_levels(self, values: Array) -> NDArray[np.uint8]:
        """Return the index in `colours` of each value."""
        if self.is_square_root:
            values = np.sign(values) * np.sqrt(np.abs(values) / self.high) * self.high
        fractions = (np.clip(values, self.low, self.high) - self.low) / (self.high - self.low)
        return np.asarray(np.rint(fractions * (len(self.colours) - 1)), np.uint8)

    def create_image(self, levels: NDArray[np.uint8], x: float, y: float, width: float, height: float) -> Image:
        """Return a table of `levels` as an image, with a second PNG if the theme has a dark scheme."""
        scheme_count = len(split_colour(self.colours[0]))
        return Image(x, y, width, height, *(self.render_png(levels, index) for index in range(scheme_count)))

    def render_png(self, levels: NDArray[np.uint8], scheme_index: int = 0) -> bytes:
        """Return a PNG with one pixel for each entry of `levels`, in the colour scheme at `scheme_index`."""
        image, file = PIL.Image.fromarray(np.ascontiguousarray(levels)), io.BytesIO()
        image.putpalette(bytes.fromhex("".join(split_colour(colour)[scheme_index][1:] for colour in self.colours)))
        image.save(file, "PNG", compress_level=3)
        return file.getvalue()


def round_up(size: float) -> float:
    """Return the smallest round number that `size` exceeds by at most a rounding error, or 1 for zero."""
    if size < 1e-300 or 0.5 < size < 1:  # most such values come from a tanh
        return 1.0
    power = math.floor(math.log10(size))
    return next(limit for digits in _ROUND_MANTISSAS if (limit := float(f"{digits}e{power}")) >= size * (1 - 1e-6))


def is_unit_interval(cell: Cell, signal: str, values: Array) -> bool:
    """Return whether `signal` is a gate or a probability whose `values` all lie in [0, 1]."""
    if signal not in cell.nodes:  # a layer's sum
        return False
    node = cell.nodes[cell.get_undelayed_name(signal)]
    by_role = node.signal in find_roles(cell).factors or node.function in ("sigmoid", "softmax")
    return by_role and bool(values.min() >= -1e-6 and values.max() <= 1 + 1e-6)


def create_colour_scale(
    theme: Theme, hue: SignalColours, is_gate: bool, values: Array, signs_marked: bool = False, may_clip: bool = True
) -> ColourScale:
    """Return the scale [0, 1] if `is_gate`, and else one centred on zero that fits the finite `values`.

    A greyscale theme runs from light to dark, unless `signs_marked`. With `may_clip`, outliers may exceed the scale.
    """
    if is_gate:
        return ColourScale(0.0, 1.0, _interpolate_colours(theme.card, hue.text))
    magnitudes = np.abs(values)
    full_limit, percentile_90 = round_up(float(magnitudes.max())), float(np.quantile(magnitudes, 0.9, method="higher"))
    # Outliers must not compress the other values. Values up to 1, the range of tanh, are never outliers.
    limit = (
        round_up(max(percentile_90, 1.0))
        if may_clip and magnitudes.max() > 2.5 * max(percentile_90, 1.0)
        else full_limit
    )
    if theme.has_grey_signs and not signs_marked:
        colours = _interpolate_colours(theme.card, theme.positive)
    else:
        colours = (
            _interpolate_colours(theme.negative, theme.card)[:-1:2]
            + _interpolate_colours(theme.card, theme.positive)[::2]
        )
    return ColourScale(-limit, limit, colours, limit < full_limit)


def _interpolate_colours(start: str, end: str) -> tuple[str, ...]:
    return tuple(mix_colours(start, end, level / (LEVELS - 1)) for level in range(LEVELS))


def choose_text_colour(theme: Theme, colour: str) -> str:
    """Return a text colour with enough contrast on `colour`: the theme's ink, white or black."""
    return join_colours(map(_choose_contrasting_colour, split_colour(theme.ink), split_colour(colour), strict=True))


def _choose_contrasting_colour(preferred_colour: str, background: str) -> str:
    fill = _compute_offset_luminance(background)
    return next(
        ink
        for ink in (preferred_colour, "#ffffff", "#000000")
        if not 1 / _MIN_CONTRAST < _compute_offset_luminance(ink) / fill < _MIN_CONTRAST
    )


def _compute_offset_luminance(colour: str) -> float:
    """Return the luminance plus 0.05, the term of the WCAG contrast ratio."""
    red, green, blue = (math.pow(channel / 255, 2.2) for channel in bytes.fromhex(colour[1:]))
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05
