"""Format editable objects as DrawingML, the shape markup of PowerPoint. Lengths are in EMU, 12,700 to a point."""

from collections.abc import Sequence
from typing import NamedTuple

from lstm_diagrams.exporters.editable_objects import Connector, TextBox, measure_primitive
from lstm_diagrams.exporters.svg import escape_xml
from lstm_diagrams.layout.compaction import Box
from lstm_diagrams.scene.shapes import Circle, Image, Paint, Path, Rect
from lstm_diagrams.scene.strokes import Point
from lstm_diagrams.styling.theme import get_light_colour, mix_colours
from lstm_diagrams.typesetting.fragments import TextFragment

_EMU_PER_POINT = 12_700
_NAMESPACES = {
    "a": "http://schemas.openxmlformats.org/drawingml/2006/main",
    "p": "http://schemas.openxmlformats.org/presentationml/2006/main",
    "r": "http://schemas.openxmlformats.org/officeDocument/2006/relationships",
}
_FONTS = {"sans": "Arial", "serif": "Times New Roman", "symbol": "Cambria Math"}  # those that Office always has
_PATH_ELEMENTS = {"M": "moveTo", "L": "lnTo", "C": "cubicBezTo", "Z": "close"}
_PORT_HALF_SIZE = 0.005


class SlideTransform(NamedTuple):
    """The slide position of the scene's origin, the scale in EMU per scene unit, and the background colour."""

    x: float
    y: float
    scale: float
    background: str

    def to_emu(self, length: float) -> int:
        """Convert `length` from scene units to English Metric Units (EMU)."""
        return round(length * self.scale)

    def format_box(self, box: Box, offset_tag: str = "off", extent_tag: str = "ext") -> str:
        """Return the offset and extent elements of `box`."""
        left, top, right, bottom = box
        x, y = round(self.x + left * self.scale), round(self.y + top * self.scale)
        width, height = self.to_emu(right - left), self.to_emu(bottom - top)
        return f'<a:{offset_tag} x="{x}" y="{y}"/><a:{extent_tag} cx="{width}" cy="{height}"/>'


def wrap_elements(content: str) -> str:
    """Return a document whose root declares the namespaces of the elements in `content`."""
    declarations = " ".join(f'xmlns:{prefix}="{uri}"' for prefix, uri in _NAMESPACES.items())
    return f"<p:spTree {declarations}>{content}</p:spTree>"


def render_group(transform: SlideTransform, shape_id: int, name: str, box: Box, elements: Sequence[str]) -> str:
    """Return the XML of a group of `elements`, whose coordinates remain slide coordinates."""
    geometry = transform.format_box(box) + transform.format_box(box, "chOff", "chExt")
    return (
        f"<p:grpSp><p:nvGrpSpPr>{_format_identity(shape_id, name)}<p:cNvGrpSpPr/><p:nvPr/></p:nvGrpSpPr>"
        f"<p:grpSpPr><a:xfrm>{geometry}</a:xfrm></p:grpSpPr>{''.join(elements)}</p:grpSp>"
    )


def render_shape(
    transform: SlideTransform, shape_id: int, name: str, primitive: Rect | Circle | Path | TextBox, opacity: float
) -> str:
    """Return the XML of `primitive` as a rectangle, an ellipse, a freeform or a text box."""
    box, paint, text_body = measure_primitive(primitive), Paint(), ""
    if isinstance(primitive, TextBox):
        geometry, text_body = _format_preset("rect"), _format_text_body(transform, primitive, opacity)
        name = "".join(fragment.text for fragment in primitive.fragments)
    else:
        geometry, paint = _format_geometry(transform, primitive, box), primitive.paint
    return (
        f"<p:sp><p:nvSpPr>{_format_identity(shape_id, name or 'shape')}"
        f'<p:cNvSpPr txBox="{int(bool(text_body))}"/><p:nvPr/></p:nvSpPr>'
        f"<p:spPr><a:xfrm>{transform.format_box(box)}</a:xfrm>{geometry}{_format_fill(paint.fill, opacity)}"
        f"{_format_line(transform, paint, opacity)}</p:spPr>{text_body}</p:sp>"
    )


def render_port(transform: SlideTransform, shape_id: int, name: str, point: Point) -> str:
    """Return an invisible shape whose connection site 0, the middle of its top edge, is at `point`."""
    port = Rect(point[0] - _PORT_HALF_SIZE, point[1], 2 * _PORT_HALF_SIZE, 2 * _PORT_HALF_SIZE, Paint())
    return render_shape(transform, shape_id, name, port, 1.0)


def render_picture(transform: SlideTransform, shape_id: int, image: Image, relationship_id: str) -> str:
    """Return a picture that shows the image part `relationship_id`."""
    return (
        f"<p:pic><p:nvPicPr>{_format_identity(shape_id, 'heat map')}<p:cNvPicPr/><p:nvPr/></p:nvPicPr>"
        f'<p:blipFill><a:blip r:embed="{relationship_id}"/><a:stretch><a:fillRect/></a:stretch></p:blipFill>'
        f"<p:spPr><a:xfrm>{transform.format_box(measure_primitive(image))}</a:xfrm>{_format_preset('rect')}</p:spPr>"
        "</p:pic>"
    )


def render_connector(transform: SlideTransform, shape_id: int, segment: Connector, start_id: int, end_id: int) -> str:
    """Return a straight connector between the two points of `segment`, attached to the ports with these ids."""
    (x1, y1), (x2, y2), style = *segment.points, segment.style
    box = min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)
    # An arrowhead is 2, 3 or 5 times as long as its line is wide.
    head_size = "med" if style.ribbon_fill or style.is_thick else "lg"
    head = f'<a:tailEnd type="stealth" w="{head_size}" len="{head_size}"/>' if segment.has_arrowhead else ""
    line = _format_line(transform, segment.paint, segment.opacity, "tri" if style.ribbon_fill else "sng", head)
    return (
        f"<p:cxnSp><p:nvCxnSpPr>{_format_identity(shape_id, segment.name)}"
        f'<p:cNvCxnSpPr><a:stCxn id="{start_id}" idx="0"/><a:endCxn id="{end_id}" idx="0"/></p:cNvCxnSpPr>'
        f'<p:nvPr/></p:nvCxnSpPr><p:spPr><a:xfrm flipH="{int(x2 < x1)}" flipV="{int(y2 < y1)}">'
        f"{transform.format_box(box)}</a:xfrm>{_format_preset('straightConnector1')}{line}</p:spPr></p:cxnSp>"
    )


def _format_identity(shape_id: int, name: str) -> str:
    return f'<p:cNvPr id="{shape_id}" name="{escape_xml(name)}"/>'


def _format_preset(name: str, adjustments: str = "") -> str:
    return f'<a:prstGeom prst="{name}"><a:avLst>{adjustments}</a:avLst></a:prstGeom>'


def _format_geometry(transform: SlideTransform, shape: Rect | Circle | Path, box: Box) -> str:
    if isinstance(shape, Circle):
        return _format_preset("ellipse")
    if isinstance(shape, Rect):
        if not shape.radius:
            return _format_preset("rect")
        adjustment = round(100_000 * shape.radius / min(shape.width, shape.height))
        return _format_preset("roundRect", f'<a:gd name="adj" fmla="val {adjustment}"/>')
    left, top, right, bottom = box
    commands = ""
    for letter, *numbers in shape.commands:
        points = "".join(
            f'<a:pt x="{transform.to_emu(x - left)}" y="{transform.to_emu(y - top)}"/>'
            for x, y in zip(numbers[::2], numbers[1::2], strict=True)
        )
        commands += f"<a:{_PATH_ELEMENTS[letter]}>{points}</a:{_PATH_ELEMENTS[letter]}>"
    size = f'w="{max(1, transform.to_emu(right - left))}" h="{max(1, transform.to_emu(bottom - top))}"'
    return f"<a:custGeom><a:pathLst><a:path {size}>{commands}</a:path></a:pathLst></a:custGeom>"


def _format_fill(colour: str | None, opacity: float) -> str:
    if not colour:
        return "<a:noFill/>"
    alpha = f'<a:alpha val="{round(opacity * 100_000)}"/>' if opacity < 1 else ""
    return f'<a:solidFill><a:srgbClr val="{get_light_colour(colour)[1:].upper()}">{alpha}</a:srgbClr></a:solidFill>'


def _format_line(transform: SlideTransform, paint: Paint, opacity: float, compound: str = "sng", head: str = "") -> str:
    dash = '<a:prstDash val="sysDash"/>' if paint.dash else ""
    fill = _format_fill(paint.stroke, opacity)
    return f'<a:ln w="{transform.to_emu(paint.width)}" cmpd="{compound}">{fill}{dash}<a:round/>{head}</a:ln>'


def _format_text_body(transform: SlideTransform, text: TextBox, opacity: float) -> str:
    size = min(400_000, max(100, round(100 * text.size * transform.scale / _EMU_PER_POINT)))  # hundredths of a point
    runs = "".join(_format_run(fragment, size, transform.background, opacity) for fragment in text.fragments)
    alignment = {0.5: "ctr", 1.0: "r"}.get(text.anchor, "l")
    return (
        '<p:txBody><a:bodyPr wrap="none" lIns="0" tIns="0" rIns="0" bIns="0" anchor="ctr"><a:noAutofit/></a:bodyPr>'
        f'<a:p><a:pPr algn="{alignment}"/>{runs}</a:p></p:txBody>'
    )


def _format_run(fragment: TextFragment, size: int, background: str, opacity: float) -> str:
    # LibreOffice drops the subscripts of translucent text, so faded text gets a solid colour.
    colour = mix_colours(background, get_light_colour(fragment.span.colour), opacity)
    style = (
        f'sz="{size}" b="{int(fragment.is_bold)}" i="{int(fragment.is_italic)}" baseline="{round(100 * fragment.y)}"'
    )
    return (
        f"<a:r><a:rPr {style}>{_format_fill(colour, 1.0)}"
        f'<a:latin typeface="{_FONTS[fragment.typeface]}"/></a:rPr><a:t>{escape_xml(fragment.text)}</a:t></a:r>'
    )
