"""Read the wiring of a network figure back from the geometry of its SVG."""

import numpy as np
from readback import Panel, list_faults, read_figure
from readback_wires import iterate_wire_faults
from svg_ink import find_contact


def get_coordinates(item):
    """Return the (layer, direction, step) of `item`. The input has neither layer nor direction."""
    layer, direction, step = (item.attributes.get(f"data-{name}") for name in ("layer", "direction", "step"))
    return layer and int(layer), direction, step and int(step)


def list_nodes(figure, op):
    return [node for node in figure.outside.nodes if node.attributes["data-op"] == op]


def read_edges(figure):
    """Return each (source box, signal, target box) from the SVG's geometry. A box is (op, layer, direction, step)."""
    input_values = [v for v in figure.outside.values if v.signal == "x"]
    boxes = [
        ((b.attributes.get("data-op", "input"), *get_coordinates(b)), b) for b in figure.outside.nodes + input_values
    ]
    edges = set()
    for wire in figure.outside.wires:
        heads = [shape for shape in wire.shapes if shape.filled and shape.form == "path"]
        start = wire.shapes[0].points[:1]
        source = next((name for name, box in boxes if len(box.shapes[0].near(start, 0.02))), None)
        targets = [name for name, box in boxes if find_contact(heads, box.shapes[:1], 0.02) is not None]
        edges |= {(source, wire.signal, target) for target in targets or [None]}
    return edges


def list_all_faults(svg):
    """List the read-back faults, and the overlaps of wires and value labels distinguished by their coordinates."""
    figure = read_figure(svg)
    items = figure.outside
    messages = list_faults(svg)
    for value in items.values:
        own_wires = [w for w in items.wires if (w.signal, get_coordinates(w)) == (value.signal, get_coordinates(value))]
        touched = [i for i in figure.items if i is not value and find_contact(value.shapes, i.shapes) is not None]
        if not touched:
            messages.append(f"{value} is detached from its wire")
        messages += [f"{value} touches {item}" for item in touched if not any(item is wire for wire in own_wires)]
    wires = [w._replace(attributes={"data-signal": str(n)}) for n, w in enumerate(items.wires)]
    messages += [fault for fault in iterate_wire_faults(Panel([], wires, [], [])) if "wires" in fault]
    for wire in items.wires:
        points = np.concatenate([shape.samples for shape in wire.shapes if not shape.filled])
        for node in items.nodes:
            inside = node.shapes[0].near(points, 0)
            if (node.shapes[0].from_line(inside) > 0.1).any():
                messages.append(f"{wire} runs through {node}")
    return messages


def list_used_outputs(figure):
    """Return the (direction, step) of each cell of the last layer that has a wire to a box other than a cell."""
    edges = [(source, target) for source, _, target in read_edges(figure) if source and target]
    last_layer = max(box[1] for edge in edges for box in edge if box[0] == "cell")
    return {source[2:] for source, target in edges if source[:2] == ("cell", last_layer) and target[0] != "cell"}


def list_texts(figure, op):
    """Return the distinct texts of the nodes with `op`, from the bottom of the figure upward."""
    return list(dict.fromkeys(node.text for node in sorted(list_nodes(figure, op), key=lambda node: -node.box[1])))
