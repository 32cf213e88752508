"""SVG, PNG, PDF and TikZ of one scene, read back as XML and as pixels."""

import io
import os
import random
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import PIL.Image
import pytest

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error
from lstm_diagrams.exporters.png_pdf import svg_to_png, to_pdf, to_png
from lstm_diagrams.exporters.svg import SvgWriter, to_svg
from lstm_diagrams.exporters.tikz import to_tikz
from lstm_diagrams.scene.shapes import PIXELS_PER_U, Circle, Group, Image, Paint, Path, Rect, Scene, Text
from lstm_diagrams.typesetting import latex_symbols
from lstm_diagrams.typesetting.line_layout import Span, get_typesetter, parse_markup

SVG = "{http://www.w3.org/2000/svg}"
RED, BLUE = Paint("#ff0000"), Paint("#0000ff")


def create_scene(*shapes, width=20, height=10, background="#ffffff"):
    return Scene(width, height, shapes, "Title", "Description", background)


def create_text(text, x=1, y=2, size=1):
    return Text(get_typesetter().typeset_line(parse_markup(text, "#000000"), size), x, y)


def encode_png(array):
    file = io.BytesIO()
    PIL.Image.fromarray(np.array(array, np.uint8)).save(file, "PNG")
    return file.getvalue()


def decode_png(png):
    return np.array(PIL.Image.open(io.BytesIO(png)).convert("RGBA")).astype(int)


def run_program(*command, directory):
    if not shutil.which(command[0]):
        if os.environ.get("CI") and command[0] == "pdflatex":
            pytest.fail("CI must have pdflatex")
        pytest.skip(f"{command[0]} is not installed")
    done = subprocess.run(command, cwd=directory, capture_output=True, text=True, errors="replace", timeout=120)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr


def compile_tex(source, directory):
    (directory / "out.tex").write_text(source, encoding="ascii")
    run_program(
        "pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "out.tex", directory=directory
    )
    assert "Missing character" not in (directory / "out.log").read_text(errors="replace")


def render_scene(scene, renderer, directory):
    if renderer == "resvg":
        return decode_png(to_png(scene._replace(scale=1400 / (2 * scene.width * PIXELS_PER_U))))
    if renderer == "librsvg":
        (directory / "out.svg").write_text(to_svg(scene), encoding="utf-8")
        run_program("rsvg-convert", "-w", "1400", "out.svg", "-o", "out.png", directory=directory)
    else:
        if renderer == "pdf":
            (directory / "out.pdf").write_bytes(to_pdf(scene))
        else:
            compile_tex(to_tikz(scene), directory)
        run_program("pdftoppm", "-png", "-singlefile", "-scale-to", "1400", "out.pdf", "out", directory=directory)
    return decode_png((directory / "out.png").read_bytes())


@pytest.mark.parametrize("renderer", ["resvg", "librsvg", "pdf", "tikz"])
def test_all_renderers_produce_matching_images(renderer, tmp_path):
    labels = [create_text(text, 1, y) for text, y in (("forget gate", 6), (r"$\sigma(W_f h_{t-1})$", 7.5), ("忘却", 9))]
    scene = create_scene(
        Rect(1, 1, 2, 2, RED, radius=0.9),
        Group("", [Group("", [Circle(0, 0, 0.5, BLUE)], x=1)], x=3, y=2, scale=2),
        Group("", [Rect(7, 1, 2, 2, RED), Rect(8, 1, 2, 2, BLUE)], opacity=0.4),
        Group("", [Path([("M", 0, 0), ("L", 3, 0)], Paint(None, "#0000ff", 0.4, (0.5, 0.5)))], x=11, y=2, scale=2),
        Image(12, 5, 4, 2, encode_png([[[255, 0, 0], [0, 0, 255]], [[0, 255, 0], [0, 0, 0]]])),
        *labels,
    )
    pixels = render_scene(scene, renderer, tmp_path)
    white, red, blue = (255, 255, 255), (255, 0, 0), (0, 0, 255)
    expected = {
        (2, 2): red,
        (1.1, 1.1): white,
        (5.9, 2): blue,
        (6.1, 2): white,
        (7.5, 2): (255, 153, 153),
        (8.5, 2): (153, 153, 255),  # a group fades as one, so no red shows through
        (11.5, 2.3): blue,
        (11.5, 2.5): white,
        (12.5, 2): white,
        (13.5, 2): blue,
        (13.9, 5.9): red,
        (14.1, 5.9): blue,
        (13.9, 6.1): (0, 255, 0),
    }
    for (x, y), colour in expected.items():
        assert pixels[round(70 * y), round(70 * x), :3] == pytest.approx(colour, abs=3), (x, y)
    for line, x, y, _ in labels:
        rows, columns = np.nonzero(pixels[round(70 * (y - 1)) : round(70 * (y + 0.5)), :700, 0] < 128)
        assert x - 0.03 <= columns.min() / 70 < x + 0.3
        assert x + line.width - 0.3 < columns.max() / 70 <= x + line.width + 0.03
        reach = (1 - rows.min() / 70, rows.max() / 70 - 1)
        assert reach == pytest.approx((line.ascent, line.descent), abs=0.15 if renderer == "tikz" else 0.04)


def test_svg_has_size_title_and_semantic_groups():
    line = get_typesetter().typeset_line([Span("a", "#ff0000", "maths", "f"), Span("+a", "#0000ff", "maths")], 1)
    empty = Group("label", [Group("", []), create_text(" "), Path([], RED)])
    root = ElementTree.fromstring(to_svg(create_scene(Group("node", [Text(line, 1, 1)]), empty)._replace(scale=2)))
    assert [root.get(key) for key in ("width", "height", "viewBox", "role")] == ["960", "480", "0 0 20 10", "img"]
    assert [child.tag.removeprefix(SVG) for child in root] == ["title", "desc", "defs", "rect", "g"]
    used = [use.get("{http://www.w3.org/1999/xlink}href")[1:] for use in root.iter(SVG + "use")]
    assert len(used) == 3 and sorted(set(used)) == [path.get("id") for path in root.find(SVG + "defs")]
    assert len(root.find(".//*[@data-term='f']")) == 1


def test_svg_escapes_user_text():
    text = '</title><script>"&amp;\n\0\x1b\ud800'
    scene = create_scene(Group("label", [create_text("a")], {"aria-label": text}))._replace(
        title=text, description=text
    )
    root = ElementTree.fromstring(to_svg(scene).encode())
    assert root[0].text == root[1].text == root[-1].get("aria-label") == text[:-3] + "\ufffd" * 3


def test_svg_ids_derive_from_the_content():
    first, again, other = (to_svg(create_scene(create_text(text))) for text in ("ab", "ab", "ba"))
    assert first == again
    assert set(re.findall(' id="(.*?)"', first)).isdisjoint(re.findall(' id="(.*?)"', other))


def test_fragments_of_one_writer_share_glyph_definitions():
    writer = SvgWriter("p")
    assert [re.findall('href="#(.*?)"', writer.render_fragment([create_text(text)])) for text in ("ab", "bc")] == [
        ["p0", "p1"],
        ["p1", "p2"],
    ]
    assert writer.render_definitions().count("<path") == 3


@pytest.mark.parametrize(("width", "scale", "pixels"), [(7.77, 1, 373), (60, 1, 2880), (33.3, 0.5, 799)])
def test_png_has_the_expected_size_and_transparency(width, scale, pixels):
    image = decode_png(
        to_png(create_scene(Rect(1, 0, 1, 1, RED), width=width, height=1, background=None)._replace(scale=scale))
    )
    assert image.shape[1] == pixels
    assert image[0, 0, 3] == 0 and image[..., 3].max() == 255


def test_a_png_has_an_opaque_background_to_its_edges():
    for width, height in ((7.77, 3.21), (41.3, 2.345), (50.01, 1.999)):
        assert decode_png(to_png(create_scene(width=width, height=height))).min() == 255


def test_png_exceeding_pixel_limits_is_rejected():
    assert decode_png(svg_to_png(to_svg(create_scene()), 0.5)).shape == (120, 240, 4)
    for scale, message in ((100, "Lower scale="), (1e-9, "Increase scale=")):
        with pytest.raises(Error, match=message):
            to_png(create_scene()._replace(scale=scale))


def test_pdf_is_vector_and_deterministic():
    pdf = to_pdf(create_scene(create_text("gate")))
    assert pdf.startswith(b"%PDF") and b"/Subtype /Image" not in pdf
    assert pdf == to_pdf(create_scene(create_text("gate")))


def test_tikz_has_latex_maths_and_escaped_text():
    source = to_tikz(create_scene(create_text(r"\input{x} 5% $\tilde{c}_t \text{\%} % σ$"))._replace(title="\n\\evil"))
    assert r"$\backslash$input\{x\}\ 5\%" in source
    assert r"$\tilde{c}_{t}\textrm{\%}\% \sigma $" in source
    assert "evil" not in source


def test_tikz_compiles_inside_a_document_with_any_labels(tmp_path):
    texts = [
        "".join(map(chr, range(32, 127))) + " é ñ ç ß − × σ … “a” 門 ^^5c",
        *(
            f"${command} x$"
            for command in [*latex_symbols.SYMBOLS, *latex_symbols.OPERATOR_NAMES, *latex_symbols.ACCENTS]
        ),
        *(f"$x{command} x$" for command in latex_symbols.SPACES),
        *(rf"${command}{{Ab1\sigma\Sigma}}$ ${command} A$" for command in latex_symbols.ALPHABETS),
        *(f"${command}[$" for command in latex_symbols.BRACKET_HEIGHTS),
        *(f"a{character}b" for character in map(chr, range(32, 256)) if character.isprintable()),
        r"$\left.\frac{a}{b}\right\|\sqrt[3]{x}\operatorname{a-b_c}\left<x\right>c''^2_t$",
    ]
    lines = [create_text(text).line for text in texts]
    chance = random.Random(2)
    tokens = [*"{}_^'x+(%#&~$", r"\frac", r"\sqrt", r"\left(", r"\right.", r"\tilde", r"\mathbf", r"\!", r"\sum"]
    while len(lines) < len(texts) + 150:
        spans = [Span(chance.choice(tokens), chance.choice(["#ff0000", "#0000ff"]), "maths") for _ in range(6)]
        try:
            lines.append(get_typesetter().typeset_line(spans, 1))
        except Error:
            continue
    (tmp_path / "figure.tex").write_text(to_tikz(create_scene(*(Text(line, 1, 1) for line in lines))), encoding="ascii")
    body = r"\resizebox{\linewidth}{!}{\input{figure.tex}}\newpage\input{figure.tex}\newpage The end."
    compile_tex(
        rf"\documentclass{{article}}\usepackage{{tikz,amsmath,amssymb}}\begin{{document}}{body}\end{{document}}",
        tmp_path,
    )
    assert re.search(r"\(([3-9]) pages", (tmp_path / "out.log").read_text(errors="replace"))


def test_tikz_rejects_an_image_too_large_for_tex():
    noise = np.random.default_rng(0).integers(0, 255, (limits.TIKZ_RECTANGLES // 100 + 1, 100, 3))
    with pytest.raises(Error, match="PDF"):
        to_tikz(create_scene(Image(0, 0, 5, 5, encode_png(noise))))


def test_faded_shapes_preserve_colour_in_transparent_png():
    faded = Group("", [Rect(0, 0, 2, 1, Paint("#ff8040"))], opacity=0.35)
    image = PIL.Image.open(io.BytesIO(to_png(Scene(2, 1, [faded], "A", "B", None, 0.75))))
    assert image.getpixel((5, 5)) == pytest.approx((255, 128, 64, 89), abs=3)
