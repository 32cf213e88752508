"""Read the true width of an SVG, and the size at which each of its lines of text is displayed."""

import re
import xml.etree.ElementTree as ET

from svg_ink import append_transform, get_tag

_PIXELS_PER_UNIT = {"": 1, "px": 1, "pt": 96 / 72, "in": 96, "mm": 96 / 25.4}


def to_pixels(length):
    """Convert a CSS length to pixels."""
    number, unit = re.fullmatch(r"([\d.]+)([a-z]*)", length).groups()
    return float(number) * _PIXELS_PER_UNIT[unit]


def list_font_sizes(svg):
    """List (label, font size in pixels) for each line. A glyph's outline has 1000 units to the em."""
    root = ET.fromstring(svg)
    zoom = to_pixels(root.get("width")) / float(root.get("viewBox").split()[2])

    def iterate_sizes(element, matrix, label):
        matrix, label = append_transform(matrix, element.get("transform")), element.get("aria-label", label)
        if any(get_tag(child) == "use" for child in element):
            yield label, 1000 * zoom * abs(matrix[0])
        for child in element:
            yield from iterate_sizes(child, matrix, label)

    return list(iterate_sizes(root, (1, 1j, 0j), ""))
