"""Check the wires of a parsed panel: their sources, their targets and their intersections."""

import re
from itertools import combinations

import numpy as np
from svg_ink import STEP, find_contact, iterate_contacts

# All in u.
_JOIN_TOLERANCE = 0.03  # between the pieces of one wire
_NODE_TOLERANCE = 0.15  # between a node and the wire that leaves or enters it
_CLEARANCE = 0.03  # between the wires of two signals
_MAX_GAP = 2.0  # at a crossing of one wire or several
_JUNCTION_LENGTH = 1.0  # the stretch in which two wires curve into one


def format_point(point):
    return f"({point.real:.1f}, {point.imag:.1f})"


def _get_delay_source(signal):
    """Return u for u[t-1] and u[t-1] for u[t-2]; None if `signal` is no delay."""
    if match := re.fullmatch(r"(\w+)\[t-(\d+)\]", signal):
        return match[1] if match[2] == "1" else f"{match[1]}[t-{int(match[2]) - 1}]"
    return None


def _group_by_signal(items):
    shapes = {}
    for item in items:
        shapes.setdefault(item.signal, []).extend(item.shapes)
    return shapes


def _select_strokes(shapes):
    return [shape for shape in shapes if not shape.filled]


def select_arrowheads(shapes):
    return [shape for shape in shapes if shape.filled and shape.form == "path"]


def _find_target_nodes(panel, shapes):
    """Return the signals of the nodes that the arrowheads among `shapes` touch."""
    heads = select_arrowheads(shapes)
    return {
        node.signal for node in panel.nodes if find_contact(heads, node.shapes, _NODE_TOLERANCE * panel.u) is not None
    }


def read_wire_edges(panel):
    """Collect each (signal, node that its wire enters)."""
    return {
        (signal, node)
        for signal, shapes in _group_by_signal(panel.wires).items()
        for node in _find_target_nodes(panel, shapes)
    }


def _iterate_endpoints(line):
    """Yield each endpoint of `line` with its outward unit tangent."""
    points = line.points[np.append(True, np.abs(np.diff(line.points)) > 1e-9)]
    for end, before in (points[:2], points[:-3:-1]) if len(points) > 1 else ():
        yield end, (end - before) / abs(end - before)


def _find_gap_crossings(a, b, others, u):
    """List the points at which other wires pass through a gap between two lines of one wire."""
    for start, onward in _iterate_endpoints(a):
        for end, back in _iterate_endpoints(b):
            run = end - start
            ahead = min((run * onward.conjugate()).real, (-run * back.conjugate()).real)
            if 0 < abs(run) <= _MAX_GAP * u and ahead > 0.7 * abs(run):
                across = start + run * np.linspace(0, 1, 2 + int(abs(run) / STEP))
                # A wire that also runs through the ends lies along this one, as on a bus.
                met = ((other, other.near(across, STEP)) for other in others)
                if passing := [
                    at.mean() for other, at in met if len(at) and not len(other.near(across[[0, -1]], STEP))
                ]:
                    return passing
    return []


def _list_other_strokes(wires, signal):
    return [line for other, shapes in wires.items() if other != signal for line in _select_strokes(shapes)]


def list_crossings(panel):
    """Return the points at which one wire passes through a gap in another."""
    wires = _group_by_signal(panel.wires)
    found = []
    for signal in wires:
        others = _list_other_strokes(wires, signal)
        for a, b in combinations(_select_strokes(wires[signal]), 2):
            # Lines farther apart, or a bus of two signals, may show the same crossing again.
            for point in _find_gap_crossings(a, b, others, panel.u):
                found += [point] * all(abs(point - known) > 0.25 * panel.u for known in found)
    return found


def _iterate_components(shapes, others, u):
    """Yield the connected components of `shapes`. A gap that one of `others` crosses does not split one."""

    def is_connected(a, b):
        if find_contact([a], [b], _JOIN_TOLERANCE * u) is not None:
            return True
        return not a.filled and not b.filled and bool(_find_gap_crossings(a, b, others, u))

    unvisited = list(shapes)
    while unvisited:
        component = [unvisited.pop()]
        for shape in component:
            found = [other for other in unvisited if is_connected(shape, other)]
            unvisited = [other for other in unvisited if other not in found]
            component += found
        yield component


def list_members(node):
    """List the signals that a drawn node stands for: several if it is collapsed."""
    return node.attributes.get("data-holds", node.signal).split("; ")


def iterate_wire_faults(panel):
    """Check that each wire is connected, and touches no other wire and no unrelated node."""
    wires, nodes, u = _group_by_signal(panel.wires), _group_by_signal(panel.nodes), panel.u
    entered = {signal: _find_target_nodes(panel, shapes) for signal, shapes in wires.items()}
    boxes = {member: node.signal for node in panel.nodes for member in list_members(node) if member not in nodes}
    for signal, shapes in wires.items():
        state = (signal not in nodes and _get_delay_source(signal)) or signal
        for component in _iterate_components(shapes, _list_other_strokes(wires, signal), u):
            loops = state != signal and state in nodes and any(shape.dashed for shape in component)
            origin = nodes[state] + wires.get(state, []) if loops else nodes.get(boxes.get(signal, signal))
            location = format_point(component[0].points[0])
            if origin and find_contact(_select_strokes(component), origin, _NODE_TOLERANCE * u) is None:
                yield f"wire '{signal}' at {location} does not come from node '{state}'"
            elif not select_arrowheads(component) or not _select_strokes(component):
                yield f"wire '{signal}' at {location} is a loose piece"
        for name, outline in nodes.items():
            if (point := find_contact(shapes, outline)) is None:
                continue
            if name not in (*entered[signal], signal, state, boxes.get(state)):
                yield f"wire '{signal}' touches node '{name}' at {format_point(point)} without entering it"
            elif _is_inside_node(_select_strokes(shapes), outline, _NODE_TOLERANCE * u):
                yield f"wire '{signal}' runs through node '{name}'"
    layers = {node.signal for node in panel.nodes if node.attributes.get("data-op") == "layer"}
    for a, b in combinations(wires, 2):
        if met := list(iterate_contacts(wires[a], wires[b], _CLEARANCE * u)):
            points, junctions = np.concatenate(met), _find_junctions(panel, wires, a, b, layers)
            if len(junctions):
                points = points[np.abs(points[:, None] - junctions).min(axis=1) > _JUNCTION_LENGTH * u]
            if len(points):
                how = "run along one another" if np.abs(points - points[0]).max() > 0.6 * u else "meet without a gap"
                yield f"wires '{a}' and '{b}' {how} at {format_point(points[0])}"


def _is_inside_node(lines, outline, depth):
    for shape in (shape for shape in outline if shape.filled and shape.form != "text"):
        for points in iterate_contacts(lines, [shape]):
            if (shape.holds(points) & (shape.from_line(points) > depth)).any():
                return True
    return False


def _find_junctions(panel, wires, a, b, layers):
    """Return the points at which wires `a` and `b` may touch: a bus into layers, or a state and its delay."""
    for new, old in ((a, b), (b, a)):
        if _get_delay_source(old) == new and any(line.dashed for line in _select_strokes(wires[old])):
            return np.array(
                [end for line in _select_strokes(wires[old]) if line.dashed for end, _ in _iterate_endpoints(line)]
            )
    common = [
        p
        for p in select_arrowheads(wires[a])
        if any(abs(p.points.mean() - q.points.mean()) < 0.01 for q in select_arrowheads(wires[b]))
    ]
    targets = _find_target_nodes(panel, common)
    if not targets or targets - layers:
        return np.array([])
    shared = [
        points[other.from_line(points) < 0.005]
        for line in _select_strokes(wires[a])
        for other in _select_strokes(wires[b])
        for points in [other.near(line.samples, 0)]
    ]
    # A plain crossing shares one sample, a bus a run of them.
    return np.concatenate([*(points[::4] for points in shared if len(points) > 3), *(head.points for head in common)])


def _get_expected_op(node, cell):
    """Return the `data-op` that the members of a drawn node allow, or None if no node may stand for them."""
    if "data-holds" not in node.attributes:
        return cell.nodes[node.signal].op
    members = [cell.nodes[signal] for signal in list_members(node)]
    sources = {source for member in members for source in member.inputs} - set(list_members(node))
    if not sources and not any(member.is_source for member in members):
        return "constant"
    if cell.nodes[node.signal].block_call and node.attributes.get("data-op") == "block":
        return "block"
    if [member.function or member.op for member in members] == ["transpose", "matvec"]:
        return "matvec"
    # Only the first member of a chain may have several inputs, and then it must be a layer.
    if any(len(member.inputs) != 1 for member in members[1:]):
        return None
    return "layer" if members[0].terms else "formula" if len(members[0].inputs) == 1 else None


def iterate_edge_faults(panel, cell):
    """Compare the nodes and wires with the cell's graph. A collapsed node has the outside edges of its members."""
    drawn = [node.signal for node in panel.nodes]
    members = {node.signal: list_members(node) for node in panel.nodes if node.signal in cell.nodes}
    for node in panel.nodes:
        if node.signal in cell.nodes and node.attributes.get("data-op") != (op := _get_expected_op(node, cell)):
            yield f"{node} is not drawn as '{op}'"
    expected = [signal for signal, node in cell.nodes.items() if not node.is_source]
    hidden = {member for signal in members for member in members[signal] if member != signal}
    for signal in expected:
        is_repeated_constant = signal in cell.constant_signals and signal in drawn
        if drawn.count(signal) != (0 if signal in hidden else 1) and not is_repeated_constant:
            yield f"node '{signal}' is drawn {drawn.count(signal)} times"
    yield from (f"node '{signal}' is not in the cell" for signal in drawn if signal not in expected)
    wires = _group_by_signal(panel.wires)
    yield from (f"wire '{signal}' is not in the cell" for signal in wires if signal not in cell.nodes)
    yield from (f"the result '{signal}' has no wire" for signal in cell.results if signal not in wires)
    found, expected_edges = (
        read_wire_edges(panel),
        {
            (source, signal)
            for signal in cell.nodes.keys() - (hidden - members.keys())
            for member in members.get(signal, [signal])
            for source in cell.nodes[member].inputs
            if source not in members.get(signal, ())
        },
    )
    yield from (f"no wire takes '{source}' into node '{target}'" for source, target in sorted(expected_edges - found))
    yield from (
        f"a wire takes '{source}' into node '{target}', which does not read it"
        for source, target in found - expected_edges
    )
