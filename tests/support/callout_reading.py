"""Read the callouts of an SVG, and check their geometry."""

import cmath
import math
from typing import NamedTuple

from readback import list_faults, read_figure
from readback_wires import list_members
from svg_ink import append_transform, find_contact, read_shapes


class DrawnCallout(NamedTuple):
    signal: str
    leader: object
    ring: object
    discs: list  # none, or the one at the leader and the one before the remark
    panel: object


def _iterate_shapes(element, matrix, paint):
    matrix, paint = append_transform(matrix, element.get("transform")), paint | element.attrib
    if element.get("class") != "label":
        yield from read_shapes(element, matrix, paint)
        for child in element:
            yield from _iterate_shapes(child, matrix, paint)


def read_callouts(figure):
    """List the callouts of `figure`, a result of `readback.read`."""
    callouts, panels = [], iter(figure.panels)

    def visit_element(element, matrix, paint, panel):
        if element.get("class") == "callout":
            leader, ring, *discs = _iterate_shapes(element, matrix, paint)
            callouts.append(DrawnCallout(element.get("data-signal"), leader, ring, discs, panel))
            return
        panel = next(panels) if element.get("class") == "panel" else panel
        for child in element:
            visit_element(child, append_transform(matrix, element.get("transform")), paint | element.attrib, panel)

    visit_element(figure.root, (1, 1j, 0j), {}, None)
    return callouts


def _is_target(item, signal):
    if item.kind == "node":
        return item.signal == signal or signal in list_members(item) or item.attributes["data-op"] == "memory"
    return item.kind == "wire" and item.signal == signal


def list_callout_faults(svg):
    """List the figure's faults, and each callout that misses its signal, has a wrong slant or touches anything."""
    figure, messages = read_figure(svg), list_faults(svg)
    callouts = read_callouts(figure)
    for callout in callouts:
        name, (start, end, *_) = f"callout '{callout.signal}'", callout.leader.points
        angle = math.degrees(cmath.phase(end - start)) % 90
        if min(abs(angle - 30), abs(angle - 60)) > 1:
            messages.append(f"{name} has a slant of {angle:.0f} degrees")
        items = callout.panel.nodes + callout.panel.wires
        at_ring = [item for item in items if find_contact([callout.ring], item.shapes) is not None]
        if not any(_is_target(item, callout.signal) for item in at_ring):
            messages.append(f"{name} does not start on its signal")
        # A bus is drawn once for each of its signals, so a ring may lie on several wires.
        if len({item.kind for item in at_ring}) > 1:
            messages.append(f"{name} starts on both a node and a wire")
        for item in figure.items:
            is_number = item.kind == "label" and item.text.isdigit() and find_contact(callout.discs, item.shapes)
            for shape in [] if is_number else [callout.leader, callout.ring, *callout.discs]:
                point = find_contact([shape], item.shapes)
                is_at_start = point is not None and any(item is other for other in at_ring)
                if point is not None and not (is_at_start and abs(point - start) < 0.5 * callout.panel.u):
                    messages.append(f"{name} touches {item}")
        for other in (other for other in callouts if other is not callout):
            if find_contact([callout.leader, callout.ring, *callout.discs], [other.leader, *other.discs]) is not None:
                messages.append(f"{name} touches callout '{other.signal}'")
    return list(dict.fromkeys(messages))
