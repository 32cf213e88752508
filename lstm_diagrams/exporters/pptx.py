"""Write scenes as PowerPoint slides of native shapes, text boxes and attached connectors."""

import io
import zipfile
from collections.abc import Sequence
from itertools import count, pairwise
from typing import Any

from lstm_diagrams.common.errors import Error
from lstm_diagrams.exporters import drawingml
from lstm_diagrams.exporters.editable_objects import Component, Connector, list_editable_objects, measure_primitive
from lstm_diagrams.exporters.raster import enlarge_pixels
from lstm_diagrams.exporters.xml_text import replace_invalid_characters
from lstm_diagrams.layout.compaction import Box, compute_bounding_box
from lstm_diagrams.scene.shapes import Image, Path, Scene
from lstm_diagrams.scene.strokes import Point, draw_arrowhead
from lstm_diagrams.styling.theme import get_light_colour

_SLIDE_WIDTH, _SLIDE_HEIGHT = 12_192_000, 6_858_000  # EMU: PowerPoint's default 16:9 slide
_BLANK_LAYOUT_INDEX = 6


def to_pptx(scenes: Sequence[Scene]) -> bytes:
    """Return a presentation with one slide for each of `scenes`, all at one scale."""
    try:
        from pptx import Presentation
        from pptx.dml.color import RGBColor
    except ImportError:
        raise Error(
            "saving .pptx needs python-pptx. Run: pip install python-pptx (it is the extra [office])."
        ) from None
    presentation = Presentation()
    presentation.slide_width, presentation.slide_height = _SLIDE_WIDTH, _SLIDE_HEIGHT
    presentation.core_properties.title = replace_invalid_characters(scenes[0].title)[:255]
    presentation.core_properties.last_modified_by = presentation.core_properties.comments = ""
    scale = min(min(_SLIDE_WIDTH / scene.width, _SLIDE_HEIGHT / scene.height) for scene in scenes)
    for scene in scenes:
        slide = presentation.slides.add_slide(presentation.slide_layouts[_BLANK_LAYOUT_INDEX])
        background = get_light_colour(scene.background or "#ffffff")
        if scene.background:
            slide.background.fill.solid()
            slide.background.fill.fore_color.rgb = RGBColor.from_string(background[1:])
        slide.notes_slide.notes_text_frame.text = replace_invalid_characters(scene.description)
        margins = (_SLIDE_WIDTH - scale * scene.width) / 2, (_SLIDE_HEIGHT - scale * scene.height) / 2
        _SlideWriter(slide, drawingml.SlideTransform(*margins, scale, background)).write_scene(scene)
    file = io.BytesIO()
    presentation.save(file)
    return _remove_timestamps(file)


def _remove_timestamps(file: io.BytesIO) -> bytes:
    """Repack the archive without timestamps, so that the output is deterministic."""
    output = io.BytesIO()
    with zipfile.ZipFile(file) as source, zipfile.ZipFile(output, "w") as target:
        for name in source.namelist():
            target.writestr(zipfile.ZipInfo(name), source.read(name), zipfile.ZIP_DEFLATED)
    return output.getvalue()


class _SlideWriter:
    """Writes one slide. Wires are straight connectors between invisible ports, as PowerPoint reroutes bent ones.

    A port at a wire's endpoint belongs to its node's group, and so moves with the node.
    """

    def __init__(self, slide: Any, transform: drawingml.SlideTransform) -> None:
        self._slide, self._transform = slide, transform
        self._shape_ids = count(2)  # 1 is the slide's own tree
        self._ports: dict[str, dict[Point, int]] = {}  # by component key: the shape id at each position

    def write_scene(self, scene: Scene) -> None:
        from pptx.oxml import parse_xml

        objects = list_editable_objects(scene)
        for connector in (item for item in objects if isinstance(item, Connector) and not item.is_arc):
            for key, point in ((connector.source, connector.points[0]), (connector.target, connector.points[-1])):
                self._ports.setdefault(key, {}).setdefault(point, next(self._shape_ids))
        content = "".join(
            self._render_connector(item) if isinstance(item, Connector) else self._render_component(item)
            for item in objects
        )
        self._slide.shapes.element.extend(list(parse_xml(drawingml.wrap_elements(content))))

    def _render_component(self, component: Component) -> str:
        name, elements, boxes = component.name, [], list[Box]()
        for primitive in component.primitives:
            shape_id = next(self._shape_ids)
            if isinstance(primitive, Image):
                _, relationship_id = self._slide.part.get_or_add_image_part(io.BytesIO(enlarge_pixels(primitive)))
                elements.append(drawingml.render_picture(self._transform, shape_id, primitive, relationship_id))
            else:
                elements.append(drawingml.render_shape(self._transform, shape_id, name, primitive, component.opacity))
            boxes.append(measure_primitive(primitive))
        for point, shape_id in self._ports.get(component.key, {}).items():
            elements.append(drawingml.render_port(self._transform, shape_id, name, point))
            boxes.append((*point, *point))
        if len(elements) < 2:
            return "".join(elements)
        return drawingml.render_group(
            self._transform, next(self._shape_ids), name, compute_bounding_box(boxes), elements
        )

    def _render_connector(self, connector: Connector) -> str:
        points = connector.points
        if connector.is_arc:  # no connector has this shape
            line = Path([("L" if index else "M", *point) for index, point in enumerate(points)], connector.paint)
            heads = [draw_arrowhead(points[-2], points[-1], connector.style)] if connector.has_arrowhead else []
            return self._render_component(Component(connector.name, [line, *heads], connector.opacity))
        bend_ids = [next(self._shape_ids) for _ in points[1:-1]]
        port_ids = [self._ports[connector.source][points[0]], *bend_ids, self._ports[connector.target][points[-1]]]
        elements = [
            drawingml.render_port(self._transform, shape_id, "bend", point)
            for shape_id, point in zip(bend_ids, points[1:-1], strict=True)
        ]
        for index, ends in enumerate(pairwise(points)):
            segment = connector._replace(points=ends, has_arrowhead=connector.has_arrowhead and index == len(bend_ids))
            shape_id = next(self._shape_ids)
            elements.append(
                drawingml.render_connector(self._transform, shape_id, segment, *port_ids[index : index + 2])
            )
        return "".join(elements)
