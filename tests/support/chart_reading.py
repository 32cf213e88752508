"""Convert positions in a chart's SVG to values, using only its axes."""

import xml.etree.ElementTree as ET

import numpy as np
from svg_ink import parse_numbers

_BASELINE_TO_CENTRE = 0.19  # from the baseline of an axis's number up to its middle


def find_svg_groups(element, kind):
    return [group for group in element.iterfind(".//{*}g") if group.get("class") == kind]


def list_label_texts(element):
    return [label.get("aria-label") for label in find_svg_groups(element, "label")]


def read_curve_points(curve):
    """Return the x and y coordinates of the vertices of `curve`."""
    return np.reshape(parse_numbers(curve.find("{*}path").get("d")), (-1, 2)).T


def read_tick_positions(plot):
    """Map each number of a plot's vertical axis to its y."""
    (axis,) = find_svg_groups(plot, "value-axis")
    return {
        tick.get("aria-label"): parse_numbers(tick[0].get("transform"))[-1] - _BASELINE_TO_CENTRE
        for tick in find_svg_groups(axis, "label")
    }


def read_value_scale(plot):
    """Return the function from y to a value or, on a log scale, to its base-10 logarithm."""
    ticks = read_tick_positions(plot)
    ticks = {text[3:]: y for text, y in ticks.items() if text.startswith("10^")} or ticks
    return np.poly1d(np.polyfit(list(ticks.values()), [float(text.replace("−", "-")) for text in ticks], 1))


def read_step_scale(svg, in_plot=False):
    """Return the function from x to a step. x is in page coordinates, or in plot coordinates if `in_plot`."""
    root = ET.fromstring(svg)
    (axis,) = find_svg_groups(root, "step-axis")
    parents, left, inner = {child: parent for parent in root.iter() for child in parent}, 0.0, axis
    while not in_plot and (inner := parents.get(inner)) is not None:
        left += (parse_numbers(inner.get("transform")) or [0])[0]
    return np.poly1d(
        np.polyfit(read_curve_points(axis)[0][::2] + left, [int(text) for text in list_label_texts(axis)], 1)
    )
