"""Every kind of figure compiles in the usual document classes, with both engines."""

import shutil
import subprocess

import pytest

import lstm_diagrams as ld


@pytest.fixture(scope="module")
def figure_directory(tmp_path_factory):
    directory, x = tmp_path_factory.mktemp("figures"), [[1, 0], [0, 1]]
    figures = [
        ld.draw("gru", input=x, equations=True, legend=True),
        ld.draw("lstm", style="graph", lang="ja"),
        ld.compare("lstm", "gru"),
        ld.walkthrough("rnn"),
        ld.network("gru", bidirectional=True, unroll=2),
        ld.heatmap("gru", input=x),
        ld.gradients("rnn", steps=":5"),
    ]
    for index, figure in enumerate(figures):
        figure.save(directory / f"figure{index}.tex")
    return directory


@pytest.mark.parametrize("engine", ["pdflatex", "lualatex"])
@pytest.mark.parametrize("document_class", ["article", "beamer", "IEEEtran"])
def test_tikz_figures_compile_for_each_document_class_and_engine(figure_directory, tmp_path, document_class, engine):
    if not shutil.which(engine):
        pytest.skip(f"{engine} is not installed")
    page = r"\begin{frame}%s\end{frame}" if document_class == "beamer" else r"%s\clearpage"
    paths = sorted(figure_directory.iterdir())
    body = "".join(page % rf"\resizebox{{!}}{{5cm}}{{\input{{{path.as_posix()}}}}}" for path in paths)
    preamble = rf"\documentclass{{{document_class}}}\usepackage{{tikz,amsmath,amssymb}}"
    (tmp_path / "document.tex").write_text(rf"{preamble}\begin{{document}}{body}\end{{document}}")
    command = [engine, "-interaction=nonstopmode", "-halt-on-error", "document.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stdout[-2000:]
    assert f"({len(paths)} pages" in result.stdout
    assert "Missing character" not in (tmp_path / "document.log").read_text(errors="replace")
