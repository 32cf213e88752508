"""Real MkDocs and Sphinx sites, with figures written in their pages."""

import re
import subprocess
import sys
from textwrap import indent

import pytest

import lstm_diagrams as ld

FIGURE = 'subject = "gru"\ninput = "x.csv"\ncaption = "A <b>GRU</b>."'
CELL = 'name = "Leaky"\nstyle = "paper"\nequations = """\nh = 0.9 * h[t-1] + tanh(W @ x)\n"""'


def run_module(directory, files, *arguments):
    pytest.importorskip(arguments[0])
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text, encoding="utf-8")
    return subprocess.run([sys.executable, "-m", *arguments], cwd=directory, capture_output=True, encoding="utf-8")


def build_mkdocs_site(directory, page):
    configuration = (
        "site_name: s\nmarkdown_extensions: [admonition, {lstm_diagrams.ext.markdown: {defaults: {lang: ja}}}]"
    )
    files = {"mkdocs.yml": configuration, "docs/part/page.md": page, "docs/part/x.csv": "1,0\n0,1\n"}
    return run_module(directory, files, "mkdocs", "build", "-q")


def build_sphinx_site(directory, pages, builder):
    pytest.importorskip("myst_parser")
    configuration = 'extensions = ["myst_parser", "lstm_diagrams.ext.sphinx"]'
    files = {"conf.py": configuration, "x.csv": "1,0\n0,1\n"} | pages
    files = {f"source/{name}": text for name, text in files.items()}
    return run_module(directory, files, "sphinx", "-q", "-W", "-b", builder, "-d", "doctrees", "source", builder)


def create_sphinx_pages(rst_body, myst_body):
    rst = f"Title\n=====\n\n.. toctree::\n\n   other\n\n.. lstm-diagram::\n\n{indent(rst_body, '   ')}\n"
    return {"index.rst": rst, "other.md": f"# Other\n\nText.\n\n```{{lstm-diagram}}\n{myst_body}\n```\n"}


def test_mkdocs_inlines_each_block_and_preserves_code_examples(tmp_path):
    nested = indent(f"```lstm-diagram\n{CELL}\n```", "    ")
    page = f"```lstm-diagram\n[[figure]]\n{FIGURE}\n```\n\n!!! note\n\n{nested}\n\n"
    page += "````\n```lstm-diagram\nexample\n```\n````\n"
    result = build_mkdocs_site(tmp_path, page)
    assert result.returncode == 0, result.stderr
    content = (tmp_path / "site/part/page/index.html").read_text(encoding="utf-8")
    expected = ld.draw("gru", input=[[1, 0], [0, 1]], lang="ja")
    assert expected.to_svg().partition("\n")[2].strip() in content
    assert f'aria-label="{expected.alt}"' in content
    assert "<figcaption>A &lt;b&gt;GRU&lt;/b&gt;.</figcaption>" in content
    assert re.search(r'class="admonition note">.*?<figure class="lstm-diagram"><svg.*?<title>Leaky', content, re.S)
    assert "```lstm-diagram\nexample" in content


@pytest.mark.parametrize(
    ("body", "line"),
    [(CELL.replace("tanh", "tanhh"), 9), ('subject = "gru"\nstyle = paper', 7), ('subject = "lsmt"', 6)],
)
def test_mkdocs_error_names_the_page_and_the_line(tmp_path, body, line):
    result = build_mkdocs_site(tmp_path, f"---\ntitle: T\n---\n\n```lstm-diagram\n{body}\n```\n")
    assert result.returncode and re.search(rf"page\.md.*line {line}\b", result.stderr), result.stderr[-500:]


def test_sphinx_emits_svg_for_html_and_pdf_for_latex(tmp_path):
    for builder in ("html", "latex"):
        result = build_sphinx_site(tmp_path, create_sphinx_pages(FIGURE, CELL), builder)
        assert result.returncode == 0, result.stderr
    page, expected = (tmp_path / "html/index.html").read_text("utf-8"), ld.draw("gru", input=[[1, 0], [0, 1]])
    alt, source = re.search(r'<img alt="([^"]*)" src="([^"]*)"', page).groups()
    assert (alt, (tmp_path / "html" / source).read_bytes()) == (expected.alt, expected.to_bytes(".svg"))
    assert "A &lt;b&gt;GRU&lt;/b&gt;." in page and ".svg" in (tmp_path / "html/other.html").read_text("utf-8")
    names = re.findall(
        r"sphinxincludegraphics\{\{(.*?)\}\.pdf\}", next(tmp_path.glob("latex/*.tex")).read_text("utf-8")
    )
    assert [(tmp_path / f"latex/{name}.pdf").read_bytes()[:4] for name in names] == [b"%PDF"] * 2


def test_sphinx_errors_name_the_document_and_the_line(tmp_path):
    invalid_cell = CELL.replace("tanh", "tanhh")
    result = build_sphinx_site(tmp_path, create_sphinx_pages(invalid_cell, invalid_cell), "html")
    assert result.returncode
    assert re.search(r"index\.rst, line 13\b", result.stderr) and re.search(r"other\.md, line 9\b", result.stderr)
