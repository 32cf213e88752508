"""Read a figure back from its SVG alone, and list what is wrong with it.

    assert list_faults(svg, cell, trace.select().at(step), unit) == []

For panels that differ, `cell` and `values` may be lists with one entry for each panel.
"""

import re
import xml.etree.ElementTree as ET
from itertools import combinations
from typing import NamedTuple

import numpy as np
from readback_wires import format_point, iterate_edge_faults, iterate_wire_faults, list_members
from svg_ink import (
    XLINK,
    append_transform,
    compute_bounding_box,
    find_contact,
    get_tag,
    has_box_overlap,
    is_enclosing_box,
    measure_text_box,
    parse_numbers,
    read_shapes,
)

from lstm_diagrams.ir.shape_inference import find_units_signal

KINDS = {
    "node": ("data-signal", "data-op"),
    "wire": ("data-signal",),
    "label": ("aria-label",),
    "value": ("data-signal", "data-value", "aria-label"),
}
_INVISIBLE_TAGS = {"defs", "title", "desc", "clipPath", "linearGradient", "stop", "style", "set", "animate"}
_ALLOWED = _INVISIBLE_TAGS | {
    "svg",
    "g",
    "use",
    "path",
    "rect",
    "circle",
    "ellipse",
    "line",
    "polyline",
    "polygon",
    "image",
}
_BANNED = {"href", "dominant-baseline", "baseline-shift", "textLength", "marker-start", "marker-end"}
_PRINTED = re.compile(r"(?<![\w.^−-])[−-]?(?:∞|\d+(?:\.(\d+))?(?:e([−+-]?\d+))?)(?![\w.])")


class Item(NamedTuple):
    """A node, wire, label or value."""

    kind: str
    attributes: dict
    shapes: list
    opacity: float

    def __str__(self):
        return f"{self.kind} '{self.text if self.kind == 'label' else self.signal}'"

    @property
    def signal(self):
        return self.attributes.get("data-signal", "")

    @property
    def text(self):
        return self.attributes.get("aria-label", "")

    @property
    def numbers(self):
        return [float(number) for number in self.attributes.get("data-value", "").split()]

    @property
    def box(self):
        return compute_bounding_box(shape.box for shape in self.shapes)


class Panel(NamedTuple):
    """One drawn cell. `u` is the diameter of its ⊗, in user units."""

    nodes: list
    wires: list
    labels: list
    values: list
    u: float = 1.0


class Figure:
    """`panels` are the drawn cells, `outside` holds the items in none, and `items` all of them."""

    def __init__(self, svg):
        self.root = ET.fromstring(svg)
        x, y, width, height = parse_numbers(self.root.get("viewBox")) or (0, 0, 0, 0)
        self.box = (x, y, x + width, y + height)
        self.title, self.description = (self.root.findtext("{*}" + name) for name in ("title", "desc"))
        self.definitions = {e.get("id"): e for e in self.root.iterfind(".//{*}defs//*") if e.get("id")}
        self.panels, self.outside, self.items, self.backdrop, self.nested = [], Panel([], [], [], []), [], [], []
        self._visit_element(self.root, (1, 1j, 0j), {}, 1.0, self.outside, None)

    def _visit_element(self, element, matrix, paint, opacity, panel, item):
        if get_tag(element) in _INVISIBLE_TAGS or element.get("display") == "none":
            return
        shapes = item.shapes if item else self.backdrop
        if get_tag(element) == "use":
            shapes += measure_text_box([element], matrix, self.definitions)
            return
        matrix, paint = append_transform(matrix, element.get("transform")), paint | element.attrib
        opacity *= float(element.get("opacity", 1))
        classes = element.get("class", "").split()
        if "panel" in classes:
            self.panels.append(panel := Panel([], [], [], [], abs(matrix[0])))
        if kind := next((name for name in classes if name in KINDS), None):
            new_item = Item(kind, element.attrib, [], opacity)
            self.nested += [f"{new_item} nests in {item}"] if item else []
            item, shapes = new_item, new_item.shapes
            self.items.append(new_item)
            getattr(panel, kind + "s").append(new_item)
        if _is_line_of_text(element):
            shapes += measure_text_box(element.iterfind(".//{*}use"), matrix, self.definitions)
            return
        shapes += read_shapes(element, matrix, paint)
        for child in element:
            self._visit_element(child, matrix, paint, opacity, panel, item)


def _is_line_of_text(group):
    """Return whether `group` contains only glyphs, with no transform between it and them."""
    return len(group) > 0 and all(
        get_tag(child) == "use" or (not {"transform", "class"} & set(child.attrib) and _is_line_of_text(child))
        for child in group
    )


def read_figure(svg):
    """Read an SVG's panels, with their nodes, wires, labels and values."""
    return Figure(svg)


def list_faults(svg, cell=None, values=None, unit=None):
    """List every way in which a figure breaks the rules of its format, or disagrees with its cell and its values.

    `values` maps each signal to its units at the step shown. Without `unit`, any one unit may be shown throughout.
    """
    figure = read_figure(svg)
    messages = [*_iterate_markup_faults(figure), *_iterate_group_faults(figure)]
    if not all(item.shapes for item in figure.items):
        return messages
    messages += _iterate_overlap_faults(figure)
    if cell is not None and not figure.panels:
        messages.append("the figure has no panel")
    cells, steps = (
        argument if isinstance(argument, list) else [argument] * len(figure.panels) for argument in (cell, values)
    )
    for number, (panel, panel_cell, panel_values) in enumerate(zip(figure.panels, cells, steps, strict=True)):
        panel_faults = [*iterate_wire_faults(panel), *_iterate_placement_faults(panel)]
        panel_faults += iterate_edge_faults(panel, panel_cell) if panel_cell is not None else []
        panel_faults += _iterate_value_faults(panel, panel_cell, panel_values, unit) if panel_values is not None else []
        messages += [f"panel {number}: {fault}" for fault in panel_faults]
    return list(dict.fromkeys(messages))


def _iterate_markup_faults(figure):
    root = figure.root
    yield from (f"the root has no {name}" for name in ("viewBox", "width", "height") if not root.get(name))
    yield from (f"the root has no <{name}>" for name in ("title", "desc") if not root.findtext("{*}" + name))
    ids = [element.get("id") for element in root.iter() if element.get("id")]
    yield from (
        f"the id '{name}' is used twice" for name in set(ids) if len(set(ids)) < len(ids) if ids.count(name) > 1
    )
    for element in root.iter():
        if get_tag(element) not in _ALLOWED:
            yield f"<{get_tag(element)}> is outside the portable subset"
        if get_tag(element) == "g" and not len(element):
            yield "a group is empty"
        if get_tag(element) == "style" and re.search(r"var\(|rgba\(|prefers-color-scheme", element.text or ""):
            yield "<style> is outside the portable subset"
        for name, value in element.attrib.items():
            is_colour = name in ("fill", "stroke", "stop-color") and get_tag(element) not in ("set", "animate")
            odd_colour = is_colour and not re.fullmatch(r"none|#[0-9a-fA-F]{6}|url\(#.+\)", value)
            if name in _BANNED or odd_colour or (name == "style" and re.search(r"var\(|rgba\(", value)):
                yield f'{name}="{value}" is outside the portable subset'
            if name == XLINK and not value.startswith("data:"):
                target = value.removeprefix("#")
            else:
                target = value[5:-1] if value.startswith("url(#") and name != "aria-label" else None
            if target is not None and target not in figure.definitions:
                yield f"'{target}' is referenced, but not in <defs>"


def _iterate_group_faults(figure):
    yield from figure.nested
    for item in figure.items:
        yield from (f"{item} has no {name}" for name in KINDS[item.kind] if name not in item.attributes)
        if not item.shapes:
            yield f"{item} is empty"
            continue
        if item.opacity < 0.35 - 1e-6:
            yield f"{item} is faded to {item.opacity:.0%}"
        if not is_enclosing_box(figure.box, item.box):
            yield f"{item} leaves the view box"
        words = [shape for shape in item.shapes if shape.form == "text"]
        frame = [shape.box for shape in item.shapes if shape.form != "text"]
        if item.kind == "node" and words and not item.text:
            yield f"{item} holds words, but has no aria-label"
        if (
            item.kind in ("node", "value")
            and frame
            and not all(is_enclosing_box(compute_bounding_box(frame), w.box) for w in words)
        ):
            yield f"the text of {item} sticks out of it"
        yield from (
            f"two lines of {item} overlap" for a, b in combinations(words, 2) if has_box_overlap(a.box, b.box, -0.02)
        )
    for shape in figure.backdrop:
        if not is_enclosing_box(figure.box, shape.box):
            yield f"a {shape.form} at {format_point(shape.points[0])} leaves the view box"


def _iterate_overlap_faults(figure):
    for (a, first), (b, second) in combinations([(item, item.box) for item in figure.items], 2):
        kinds = {a.kind, b.kind}
        is_own = a.signal == b.signal and kinds in ({"value", "wire"}, {"value", "node"})
        if is_own or kinds in ({"wire"}, {"wire", "node"}) or not has_box_overlap(first, second):
            continue
        if (point := find_contact(a.shapes, b.shapes)) is not None:
            yield f"{a} touches {b} at {format_point(point)}"


def _iterate_placement_faults(panel):
    signals = [value.signal for value in panel.values]
    for value in panel.values:
        if signals.count(value.signal) > 1:
            yield f"{value} stands {signals.count(value.signal)} times"
        signal_shapes = [
            shape for item in panel.wires + panel.nodes if item.signal == value.signal for shape in item.shapes
        ]
        if signal_shapes and find_contact(value.shapes, signal_shapes, 0.2 * panel.u) is None:
            yield f"{value} is away from its wire"


def _iterate_value_faults(panel, cell, values, unit):
    value_labels = {value.signal: value for value in panel.values}
    if cell is None:
        expected_signals = {wire.signal for wire in panel.wires}
    else:
        hidden = {member for node in panel.nodes for member in list_members(node) if member != node.signal}
        expected_signals = cell.nodes.keys() - cell.constant_signals - hidden
    yield from (f"'{signal}' has no value" for signal in sorted(expected_signals - set(value_labels)))
    yield from (f"{value_labels.pop(signal)} is of no signal" for signal in list(value_labels) if signal not in values)
    arrays = {signal: np.atleast_1d(values[signal]) for signal in value_labels}
    width = len(np.atleast_1d(values[find_units_signal(cell)])) if cell is not None else None
    units = None if unit is None else {unit}
    has_keys = cell is not None and any(node.rank == 2 for node in cell.nodes.values())
    for signal, value in value_labels.items():
        expected_values, actual = arrays[signal], value.numbers
        if expected_values.ndim > 2 or min(expected_values.shape) > 1 < expected_values.ndim:
            yield from _iterate_matrix_faults(value, expected_values, width, unit)
            continue
        expected_values = expected_values.ravel()
        yield from _iterate_rounding_faults(value)
        if len(actual) == len(expected_values) and _is_close(actual, expected_values).all():
            continue
        if (
            not actual
            and len(expected_values) > 4
            and (signal in ("x", "x[t-1]") or len(expected_values) != width or has_keys)
        ):
            continue
        fits = (
            set(np.flatnonzero(_is_close(actual[0], expected_values)))
            if len(actual) == 1 and len(expected_values) > 4
            else set()
        )
        if fits := fits if units is None else fits & units:
            units = fits
        else:
            expected = (
                expected_values
                if len(expected_values) <= 4 or not units
                else expected_values[min(units) % len(expected_values)]
            )
            yield f"{value} gives {actual}, but the trace has {expected}"


def _iterate_matrix_faults(value, expected_values, unit_count, unit):
    """Check that a matrix's label has the row `unit`, or any row if that is None. An image's label has no numbers."""
    if not value.numbers and (
        expected_values.ndim > 2 or len(expected_values) != unit_count or value.signal.endswith(".T")
    ):
        return
    rows = expected_values if unit is None else expected_values[unit : unit + 1]
    if len(value.numbers) != expected_values.shape[1] or not _is_close(value.numbers, rows).all(axis=1).any():
        yield f"{value} gives {value.numbers}, but the trace has {rows}"
    if expected_values.shape[1] <= 4:
        yield from _iterate_rounding_faults(value)


def _is_close(actual, expected_values):
    return np.isclose(actual, expected_values, rtol=1e-5, atol=1e-7)


def _iterate_rounding_faults(value):
    """Check that the text of `value` ends with its numbers, correctly rounded."""
    actual = value.numbers
    printed = list(_PRINTED.finditer(value.text))[-len(actual) :] if actual else []
    if len(printed) < len(actual):
        yield f"{value} prints '{value.text}' for {actual}"
    for match, number in zip(printed, actual, strict=False):
        last_digit = 10.0 ** (int((match[2] or "0").replace("−", "-")) - len(match[1] or ""))
        printed_number = float(match[0].replace("−", "-").replace("∞", "inf"))
        if printed_number != number and not abs(printed_number - number) <= last_digit * 0.5001:
            yield f"{value} prints '{value.text}' for {actual}"
