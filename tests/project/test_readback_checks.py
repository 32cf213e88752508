"""The read-back checks accept a valid figure and detect each injected fault."""

import copy
import re
import xml.etree.ElementTree as ET
from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from readback import list_faults, read_figure
from readback_wires import list_crossings
from svg_ink import XLINK, parse_numbers

import lstm_diagrams as ld

SVG = "{http://www.w3.org/2000/svg}"
STYLES = ("olah", "paper")


@cache
def draw_lstm(style, units):
    """Return a figure's SVG, its cell and its values."""
    trace = ld.load("lstm", input_size=2, hidden_size=units).run([[1, -2], [0.5, 3], [-1, 1]])
    return ld.draw(trace, style=style, unit=0).to_svg(), trace.select().cell, trace.select().at(2)


class MutableFigure:
    """A figure into which faults are injected. Points are in the root's coordinates."""

    def __init__(self, style, units=3):
        svg, self.cell, self.values = draw_lstm(style, units)
        self.root, self.parsed_panel = ET.fromstring(svg), read_figure(svg).panels[0]
        self.panel = self.root.find(".//*[@class='panel']")

    def get_group(self, kind, signal=None):
        return self.panel.find(f".//*[@class='{kind}']" + (f"[@data-signal='{signal}']" if signal else ""))

    def get_item(self, kind, signal=None):
        return next(item for item in getattr(self.parsed_panel, kind + "s") if signal in (None, item.signal))

    def get_centre(self, kind, signal=None):
        left, top, right, bottom = self.get_item(kind, signal).box
        return complex(left + right, top + bottom) / 2

    def remove_element(self, element):
        next(parent for parent in self.root.iter() if element in parent).remove(element)

    def translate_element(self, element, offset):
        offset /= self.parsed_panel.u
        element.set("transform", f"translate({offset.real} {offset.imag}) {element.get('transform', '')}")

    def move_item(self, kind, signal, position):
        self.translate_element(self.get_group(kind, signal), position - self.get_centre(kind, signal))

    def add_segment(self, signal, start, end):
        """Add a segment from `start` to `end` to the wire of `signal`."""
        origin = self.get_item("wire", signal).shapes[0].points[0]
        first = complex(*parse_numbers(self.get_group("wire", signal)[0].get("d"))[:2])
        a, b = (first + (point - origin) / self.parsed_panel.u for point in (start, end))
        style = {"fill": "none", "stroke": "#000000", "stroke-width": "0.07"}
        ET.SubElement(self.get_group("wire", signal), SVG + "path", style, d=f"M{a.real} {a.imag}L{b.real} {b.imag}")

    def find_longest_segment(self, signal):
        """Return the midpoint of the longest segment of the wire of `signal`, and a vector of 1 u along it."""
        lines = (shape.points for shape in self.get_item("wire", signal).shapes if not shape.filled)
        pieces = [pair for points in lines for pair in pairwise(points)]
        a, b = max(pieces, key=lambda pair: abs(pair[0] - pair[1]))
        return (a + b) / 2, (b - a) / abs(b - a) * self.parsed_panel.u

    def list_faults(self):
        return list_faults(ET.tostring(self.root, "unicode"), self.cell, self.values, 0)


def swap_gates(figure):
    first, second = figure.get_group("wire", "f"), figure.get_group("wire", "i")
    first.set("data-signal", "i")
    second.set("data-signal", "f")


def swap_products(figure):
    first, second = figure.get_group("node", "i * g"), figure.get_group("node", "h")
    first.set("data-signal", "h")
    second.set("data-signal", "i * g")


def add_crossing(figure):
    at, along = figure.find_longest_segment("o")
    figure.add_segment("g", at - along * 1j, at + along * 1j)


def add_overlapping_wire(figure):
    at, along = figure.find_longest_segment("o")
    figure.add_segment("g", at - along / 2, at + along / 2)


def add_wire_through_node(figure):
    at = figure.get_centre("node", "c")
    figure.add_segment("o", at - figure.parsed_panel.u, at + figure.parsed_panel.u)


def remove_arrowhead(figure):
    for shape in figure.get_group("wire", "g").findall(SVG + "path"):
        if shape.get("fill") != "none":
            figure.remove_element(shape)


def change_printed_value(figure):
    value = figure.get_group("value", "f")
    value.set("aria-label", re.sub(r"0\.\d\d$", "1.50", value.get("aria-label")))


MUTATIONS = {
    "wires to the wrong nodes": (swap_gates, "a wire takes 'i' into node 'f * c[t-1]'"),
    "wires from the wrong nodes": (swap_gates, "does not come from node 'f'"),
    "nodes in each other's places": (swap_products, "no wire takes 'o' into node 'h'"),
    "a missing wire": (
        lambda figure: figure.remove_element(figure.get_group("wire", "g")),
        "no wire takes 'g' into node 'i * g'",
    ),
    "a wire without a head": (remove_arrowhead, "is a loose piece"),
    "a missing node": (
        lambda figure: figure.remove_element(figure.get_group("node", "tanh(c)")),
        "node 'tanh(c)' is drawn 0 times",
    ),
    "a wrong operation": (
        lambda figure: figure.get_group("node", "c").set("data-op", "multiply"),
        "is not drawn as 'add'",
    ),
    "a strange wire": (
        lambda figure: figure.get_group("wire", "g").set("data-signal", "q"),
        "wire 'q' is not in the cell",
    ),
    "a crossing without a gap": (add_crossing, "meet without a gap"),
    "wires on one line": (add_overlapping_wire, "run along one another"),
    "a wire through a node": (add_wire_through_node, "touches node 'c'"),
    "a label on a wire": (
        lambda figure: figure.move_item("label", None, figure.find_longest_segment("o")[0]),
        "wire 'o' touches label",
    ),
    "a label on a node": (
        lambda figure: figure.move_item("label", None, figure.get_centre("node", "c")),
        "node 'c' touches label",
    ),
    "a node on a node": (
        lambda figure: figure.move_item("node", "h", figure.get_centre("node", "c")),
        "node 'c' touches node 'h'",
    ),
    "a value on another wire": (
        lambda figure: figure.move_item("value", "f", figure.find_longest_segment("o")[0]),
        "wire 'o' touches value 'f'",
    ),
    "a stray value": (
        lambda figure: figure.move_item("value", "f", figure.get_centre("value", "h")),
        "value 'f' is away from its wire",
    ),
    "a missing value": (lambda figure: figure.remove_element(figure.get_group("value", "o")), "'o' has no value"),
    "a strange value": (
        lambda figure: figure.get_group("value", "o").set("data-signal", "q"),
        "value 'q' is of no signal",
    ),
    "a value twice": (
        lambda figure: figure.panel.append(copy.deepcopy(figure.get_group("value", "o"))),
        "stands 2 times",
    ),
    "a wrong number": (
        lambda figure: figure.get_group("value", "c").set("data-value", "0.1 0.2 0.3"),
        "but the trace has",
    ),
    "a misprint": (change_printed_value, "value 'f' prints"),
    "something outside": (lambda figure: figure.move_item("label", None, -50 - 50j), "leaves the view box"),
    "a cropped page": (lambda figure: figure.root.set("viewBox", "0 0 5 5"), "leaves the view box"),
    "too faint": (lambda figure: figure.get_group("node", "c").set("opacity", "0.2"), "is faded to 20%"),
    "an empty group": (lambda figure: ET.SubElement(figure.panel, SVG + "g"), "a group is empty"),
    "nested groups": (
        lambda figure: figure.get_group("node", "c").append(copy.deepcopy(figure.get_group("label"))),
        "nests in node 'c'",
    ),
    "no aria-label": (lambda figure: figure.get_group("node", "f").attrib.pop("aria-label"), "has no aria-label"),
    "no alt text": (lambda figure: figure.remove_element(figure.root.find(SVG + "desc")), "the root has no <desc>"),
    "live text": (lambda figure: ET.SubElement(figure.panel, SVG + "text"), "outside the portable subset"),
    "an odd colour": (
        lambda figure: figure.get_group("wire", "f").set("fill", "rgba(0,0,0,1)"),
        "outside the portable subset",
    ),
    "a lost glyph": (lambda figure: figure.panel.find(f".//{SVG}use").set(XLINK, "#lost"), "'lost' is referenced"),
}


@pytest.mark.parametrize("units", [3, 8])
@pytest.mark.parametrize("style", STYLES)
def test_valid_figure_has_no_faults(style, units):
    assert MutableFigure(style, units).list_faults() == []


@pytest.mark.parametrize("kind", MUTATIONS)
@pytest.mark.parametrize("style", STYLES)
def test_each_injected_fault_is_detected(style, kind):
    figure, (mutate, message) = MutableFigure(style), MUTATIONS[kind]
    mutate(figure)
    found = figure.list_faults()
    expected_messages = {message, " touches ".join(message.split(" touches ")[::-1])}
    assert any(expected in fault for fault in found for expected in expected_messages), found


@pytest.mark.parametrize("style", STYLES)
def test_value_label_of_another_unit_is_detected(style):
    svg, cell, values = draw_lstm(style, 8)
    shifted = {**values, "o": np.roll(values["o"], 1)}
    assert list_faults(svg, cell, values) == []
    assert any("but the trace has" in fault for fault in list_faults(svg, cell, shifted))


def test_crossings_are_counted_once():
    assert [len(list_crossings(MutableFigure(style).parsed_panel)) for style in STYLES] == [1, 0]
