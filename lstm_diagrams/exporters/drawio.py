"""Write scenes as a draw.io file: a vertex for each node, and attached edges with their waypoints."""

import base64
import html
from collections.abc import Mapping, Sequence
from itertools import count
from xml.etree.ElementTree import Element, SubElement, tostring

from lstm_diagrams.exporters.editable_objects import (
    Component,
    Connector,
    Primitive,
    TextBox,
    list_editable_objects,
    measure_primitive,
)
from lstm_diagrams.exporters.raster import enlarge_pixels
from lstm_diagrams.exporters.svg import SvgWriter, format_coordinate
from lstm_diagrams.exporters.xml_text import replace_invalid_characters
from lstm_diagrams.layout.compaction import Box
from lstm_diagrams.scene.shapes import PIXELS_PER_U, Circle, Image, Paint, Path, Rect, Scene
from lstm_diagrams.scene.strokes import BEND_RADIUS, Point
from lstm_diagrams.styling.theme import get_light_colour
from lstm_diagrams.typesetting.fragments import TextFragment

_LAYER_ID = "1"
_FONTS = {"sans": "Helvetica, Arial, sans-serif", "serif": "Times New Roman, serif", "symbol": "Cambria Math, serif"}

type DrawioStyle = Mapping[str, object]


def to_drawio(scenes: Sequence[Scene]) -> bytes:
    """Return an uncompressed draw.io file with one page for each of `scenes`."""
    file = Element("mxfile")
    for number, scene in enumerate(scenes, 1):
        name = replace_invalid_characters(scene.title) + (f" {number}" if len(scenes) > 1 else "")
        model = SubElement(
            SubElement(file, "diagram", id=f"page{number}", name=name), "mxGraphModel", page="0", math="0"
        )
        if scene.background:
            model.set("background", get_light_colour(scene.background))
        _PageWriter(SubElement(model, "root"), PIXELS_PER_U * scene.scale).write_scene(scene)
    return bytes(tostring(file, encoding="utf-8"))


class _PageWriter:
    def __init__(self, root: Element, pixels_per_unit: float) -> None:
        self._root, self._pixels_per_unit, self._cell_numbers = root, pixels_per_unit, count(2)
        SubElement(root, "mxCell", {"id": "0"})
        SubElement(root, "mxCell", {"id": _LAYER_ID, "parent": "0"})

    def write_scene(self, scene: Scene) -> None:
        objects = list_editable_objects(scene)
        boxes = {item.key: item.box for item in objects if isinstance(item, Component)}
        for item in objects:
            if isinstance(item, Connector):
                self._add_edge(item, boxes)
            else:
                self._add_component(item)

    def _format_length(self, length: float) -> str:
        return format_coordinate(length * self._pixels_per_unit, 2)

    def _add_cell(self, cell_id: str, parent_id: str, style: DrawioStyle, **attributes: str) -> Element:
        formatted_style = "".join(f"{key}={value};" for key, value in style.items())
        cell_id = cell_id or str(next(self._cell_numbers))
        return SubElement(
            self._root, "mxCell", {"id": cell_id, "parent": parent_id, "style": formatted_style, **attributes}
        )

    def _add_vertex(self, cell_id: str, parent_id: str, box: Box, style: DrawioStyle, **attributes: str) -> str:
        cell = self._add_cell(cell_id, parent_id, style, vertex="1", **attributes)
        left, top, right, bottom = box
        lengths = {"x": left, "y": top, "width": right - left, "height": bottom - top}
        SubElement(cell, "mxGeometry", {"as": "geometry"} | {key: self._format_length(v) for key, v in lengths.items()})
        return cell.attrib["id"]

    def _add_component(self, component: Component) -> None:
        parent_id, origin = _LAYER_ID, (0.0, 0.0)
        if component.key or len(component.primitives) > 1:
            group_style = {"fillColor": "none", "strokeColor": "none", "container": 1, "collapsible": 0}
            parent_id, origin = (
                self._add_vertex(component.key, _LAYER_ID, component.box, group_style),
                component.box[:2],
            )
        for primitive in component.primitives:
            box, style, label = self._describe_primitive(primitive)
            relative_box = box[0] - origin[0], box[1] - origin[1], box[2] - origin[0], box[3] - origin[1]
            opacities = dict.fromkeys(("opacity", "textOpacity"), round(100 * component.opacity))
            self._add_vertex("", parent_id, relative_box, {**style, **opacities}, value=label, connectable="0")

    def _describe_primitive(self, primitive: Primitive) -> tuple[Box, DrawioStyle, str]:
        """Return the geometry, the style and the HTML label of the vertex for `primitive`."""
        box = measure_primitive(primitive)
        match primitive:
            case Rect(paint=paint, radius=radius):
                corners = {"rounded": int(radius > 0), "absoluteArcSize": 1, "arcSize": self._format_length(2 * radius)}
                return box, {**corners, **self._format_paint(paint)}, ""
            case Circle(paint=paint):
                return box, {"shape": "ellipse", **self._format_paint(paint)}, ""
            case Image():
                return box, _format_image_style("png", enlarge_pixels(primitive)), ""
            case Path(paint=paint):  # draw.io has no freeform shape
                box = box[0] - paint.width, box[1] - paint.width, box[2] + paint.width, box[3] + paint.width
                return box, _format_image_style("svg+xml", _render_path_svg(primitive, box)), ""
            case TextBox(fragments, size=size, anchor=anchor):
                alignment = {0.5: "center", 1.0: "right"}.get(anchor, "left")
                style = {"html": 1, "align": alignment, "spacing": 0, "fontSize": self._format_length(size)}
                return box, {**style, **self._format_paint(Paint())}, "".join(map(_format_html_run, fragments))

    def _format_paint(self, paint: Paint) -> DrawioStyle:
        style = {
            "fillColor": get_light_colour(paint.fill or "none"),
            "strokeColor": get_light_colour(paint.stroke or "none"),
            "strokeWidth": self._format_length(paint.width),
        }
        dash = {"dashed": 1, "fixDash": 1, "dashPattern": " ".join(map(self._format_length, paint.dash))}
        return {**style, **dash} if paint.dash else style

    def _add_edge(self, connector: Connector, boxes: Mapping[str, Box]) -> None:
        points, stroke = connector.points, connector.style
        width = connector.paint.width
        style = {
            **self._format_paint(connector.paint._replace(fill=stroke.colour)),
            "rounded": 1,
            "arcSize": self._format_length(2 * BEND_RADIUS * connector.scale),
            "jumpStyle": "gap",
            "endArrow": "classic" if connector.has_arrowhead else "none",
            "endSize": self._format_length(max(0.1, stroke.head_length * connector.scale - 1.5 * width)),
            "opacity": round(100 * connector.opacity),
            **_format_attachment("exit", points[0], boxes[connector.source]),
            **_format_attachment("entry", points[-1], boxes[connector.target]),
        }
        cell = self._add_cell("", _LAYER_ID, style, edge="1", source=connector.source, target=connector.target)
        geometry = SubElement(cell, "mxGeometry", {"relative": "1", "as": "geometry"})
        waypoints = SubElement(geometry, "Array", {"as": "points"})
        for x, y in points[1:-1]:
            SubElement(waypoints, "mxPoint", x=self._format_length(x), y=self._format_length(y))


def _format_attachment(prefix: str, point: Point, box: Box) -> DrawioStyle:
    """Return the `prefix` style keys that attach an edge at `point`, in coordinates normalised to `box`."""
    x, y = ((point[axis] - box[axis]) / (box[axis + 2] - box[axis]) for axis in (0, 1))
    return {f"{prefix}X": format_coordinate(x, 4), f"{prefix}Y": format_coordinate(y, 4), f"{prefix}Perimeter": 0}


def _format_image_style(media_subtype: str, data: bytes) -> DrawioStyle:
    # A semicolon ends a style's value, so draw.io writes data URIs without ";base64".
    return {
        "shape": "image",
        "imageAspect": 0,
        "image": f"data:image/{media_subtype},{base64.b64encode(data).decode()}",
    }


def _render_path_svg(path: Path, box: Box) -> bytes:
    view_box = " ".join(map(format_coordinate, (box[0], box[1], box[2] - box[0], box[3] - box[1])))
    attributes = f'viewBox="{view_box}" preserveAspectRatio="none" stroke-linejoin="round"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {attributes}>{SvgWriter().render_fragment([path])}</svg>'.encode()


def _format_html_run(fragment: TextFragment) -> str:
    declarations = [f"font-family:{_FONTS[fragment.typeface]}", f"color:{get_light_colour(fragment.span.colour)}"]
    if fragment.is_bold:
        declarations.append("font-weight:bold")
    if fragment.is_italic:
        declarations.append("font-style:italic")
    if fragment.scale != 1:
        declarations += [f"font-size:{fragment.scale:.0%}", "line-height:0"]
    tag = "sup" if fragment.y > 0 else "sub" if fragment.y < 0 else "span"
    text = html.escape(replace_invalid_characters(fragment.text)).replace(" ", "&nbsp;")
    return f'<{tag} style="{";".join(declarations)}">{text}</{tag}>'
