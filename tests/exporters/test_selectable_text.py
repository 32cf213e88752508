"""Text in an editable SVG and in a PDF, read back by an XML parser, Inkscape and Poppler."""

import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import PIL.Image
import PIL.ImageFilter
import pytest

import lstm_diagrams as ld

TITLE = r"忘却 <gate> & $\tilde{c}_t \odot \sqrt{a}$"


def create_figure(**options):
    return ld.draw("adder", title=TITLE, equations=True, legend=True, **options)


@pytest.fixture(scope="module")
def figure():
    return create_figure()


def run_program(*arguments):
    if not shutil.which(arguments[0]):
        pytest.skip(f"{arguments[0]} is not installed")
    return subprocess.run(arguments, capture_output=True, check=True, encoding="utf-8").stdout


def test_editable_svg_contains_one_text_element_per_line():
    root = ElementTree.fromstring(create_figure(editable_text=True).to_svg())
    lines = ["".join(text.itertext()) for text in root.iterfind(".//{*}text")]
    assert {"忘却 <gate> & c̃t⊙a", "forget gate", "learned weighted sum"} <= set(lines)
    assert len(root.findall(".//{*}use")) == 2  # the radical and its bar


def test_inkscape_renders_editable_text_at_outline_positions(figure, tmp_path):
    images = []
    for name, svg in (("outlines", figure.to_svg()), ("text", create_figure(editable_text=True).to_svg())):
        (path := tmp_path / f"{name}.svg").write_text(svg, encoding="utf-8")
        run_program("inkscape", path, "--export-type=png", "--export-width=900")
        image = PIL.Image.open(path.with_suffix(".png")).convert("L").filter(PIL.ImageFilter.GaussianBlur(8))
        images.append(np.asarray(image, float))
    assert 0 < np.abs(images[0] - images[1]).mean() < 1.5


def test_pdf_text_can_be_extracted_and_uses_only_bundled_fonts(figure, tmp_path):
    path = figure.save(tmp_path / "figure.pdf")
    text = run_program("pdftotext", path, "-")
    assert all(phrase in text for phrase in ("忘却 <gate> &", "forget gate", "learned weighted sum"))
    font_names = [line.split()[0].partition("+")[2] for line in run_program("pdffonts", path).splitlines()[2:]]
    assert font_names and all(name.startswith(("Inter", "STIXTwoMath", "NotoSansCJK")) for name in font_names)
