"""Read a heatmap's panels and pixels back from its SVG."""

import base64
import io
import xml.etree.ElementTree as ET

import numpy as np
import PIL.Image
from chart_reading import find_svg_groups, list_label_texts
from svg_ink import XLINK


def read_pixels(group):
    data = group.find(".//{*}image").get(XLINK).partition(",")[2]
    return np.array(PIL.Image.open(io.BytesIO(base64.b64decode(data))).convert("RGB")).astype(int)


def read_colour_bar(panel):
    """Return the printed ends of a colour bar, and its colours from left to right."""
    (bar,) = find_svg_groups(panel, "colour-bar")
    low, high = (float(text.lstrip("≤≥ ").replace("−", "-")) for text in list_label_texts(bar))
    return low, high, np.array(list(dict.fromkeys(map(tuple, read_pixels(bar)[0]))))


def decode_colours(panel, colours):
    low, high, ramp = read_colour_bar(panel)
    distance = np.abs(colours[..., None, :] - ramp).sum(axis=-1)
    assert distance.min(axis=-1).max() == 0
    return low + distance.argmin(axis=-1) / (len(ramp) - 1) * (high - low)


def find_panels(svg):
    return {panel.get("data-signal"): panel for panel in find_svg_groups(ET.fromstring(svg), "heatmap")}
