"""PowerPoint and draw.io files, read back: every node, wire and number of the graph is there."""

import html
import io
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import PIL.Image
import pytest

import lstm_diagrams as ld

X = [[1, 0], [0, 1]]
TITLE = '<b>&amp;</b> "quoted"'
CASES = [(name, style) for name in ("lstm", "gru", "gla") for style in ("olah", "paper", "graph")]


def find_reachable_nodes(links, node_names, start):
    """Follow `links` (source, target) from `start` through junctions, and return the nodes at which they end."""
    reached, queue = set(), [start]
    while queue:
        source = queue.pop()
        targets = {target for other, target in links if other == source} - reached
        reached |= targets
        queue += targets - node_names
    return reached & node_names


def assert_has_graph(name, node_names, links):
    cell = ld.load(name).run(X).cell
    named = {signal for signal in cell.equations if signal in node_names}
    assert cell.output in named and len(named) >= len(cell.equations) - 1  # one may be inside a formula node
    for target in node_names:
        for source in set(cell.nodes[target].inputs) & node_names:
            assert target in find_reachable_nodes(links, node_names, source), (source, target)


def format_expected_numbers(name):
    trace = ld.load(name, hidden_size=2).run(X)
    return {f"{value:z.2f}".replace("-", "−") for value in trace[trace.cell.output][-1]}


def read_slides(figure):
    presentation = pytest.importorskip("pptx").Presentation(io.BytesIO(figure.to_bytes(".pptx")))
    return [slide.element for slide in presentation.slides]


@pytest.mark.parametrize(("name", "style"), CASES)
def test_drawio_contains_every_node_wire_and_value(name, style):
    figure = ld.draw(name, style=style, input=X, hidden_size=2, title=TITLE)
    cells = list(ElementTree.fromstring(figure.to_bytes(".drawio")).iter("mxCell"))
    ids = [cell.get("id").removeprefix("1:") for cell in cells]
    links = {(cell.get("source")[2:], cell.get("target")[2:]) for cell in cells if cell.get("edge")}
    assert len(set(ids)) == len(ids) and {end for link in links for end in link} <= set(ids)
    assert_has_graph(name, {node.identifier for node in figure.diagrams[0].diagram.nodes} & set(ids), links)
    texts = {html.unescape(re.sub("<[^>]*>", "", cell.get("value", ""))).replace("\xa0", " ") for cell in cells}
    assert {TITLE, *format_expected_numbers(name)} <= texts


@pytest.mark.parametrize(("name", "style"), [case for case in CASES if case[1] != "paper"])
def test_pptx_contains_every_node_wire_and_value(name, style):
    figure = ld.draw(name, style=style, input=X, hidden_size=2, title=TITLE)
    (slide,) = read_slides(figure)
    names = {element.get("id"): element.get("name") for element in slide.iterfind(".//{*}cNvPr")}
    assert len(names) == len(slide.findall(".//{*}cNvPr"))
    links = set()
    for connector in slide.iterfind(".//{*}cxnSp"):
        ids = (connector.find(f".//{{*}}{tag}").get("id") for tag in ("stCxn", "endCxn"))
        links.add(tuple(shape_id if names[shape_id] == "bend" else names[shape_id] for shape_id in ids))
    assert_has_graph(name, {node.signal for node in figure.diagrams[0].diagram.nodes} & set(names.values()), links)
    texts = {"".join(run.text for run in paragraph.iterfind(".//{*}t")) for paragraph in slide.iterfind(".//{*}p")}
    assert {TITLE, *format_expected_numbers(name)} <= texts


def test_walkthrough_has_one_slide_or_page_for_each_stage():
    figure = ld.walkthrough("lstm")
    assert len(read_slides(figure)) == len(ElementTree.fromstring(figure.to_bytes(".drawio"))) == 4


@pytest.mark.parametrize("suffix", [".pptx", ".drawio"])
def test_every_figure_type_exports_deterministically(suffix):
    pytest.importorskip("pptx")
    figures = [
        ld.compare("lstm", "gru", input=X, gradients=True, theme="auto"),
        ld.draw("lstm", unroll=2, overview=True, transparent=True),
        ld.draw("adder", show_weights=True, title=r"$\sqrt{\frac{a}{b}}$"),
        ld.network("gru", input=X, bidirectional=True),
        ld.heatmap("gru", input=X),
        ld.gradients("rnn", steps=":5"),
    ]
    for figure in figures:
        assert figure.to_bytes(suffix) == figure.to_bytes(suffix)


@pytest.mark.skipif(not shutil.which("soffice"), reason="LibreOffice is not installed")
def test_libreoffice_slide_rendering_matches_png(tmp_path):
    pytest.importorskip("pptx")
    figure = ld.draw("lstm", style="paper")
    command = ["soffice", f"-env:UserInstallation={tmp_path.as_uri()}/profile", "--headless", "--convert-to", "png"]
    subprocess.run([*command, figure.save(tmp_path / "slide.pptx")], cwd=tmp_path, check=True, capture_output=True)
    slide, expected = PIL.Image.open(tmp_path / "slide.png"), figure.to_image()
    margin = (slide.width - slide.height * expected.width / expected.height) / 2
    actual = slide.resize((40, 40), PIL.Image.Resampling.BOX, (margin, 0, slide.width - margin, slide.height))
    images = [np.asarray(image.convert("L"), float) for image in (actual, expected.resize((40, 40), PIL.Image.BOX))]
    assert np.corrcoef(images[0].ravel(), images[1].ravel())[0, 1] > 0.9
