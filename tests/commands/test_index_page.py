"""The pictures on a build's index pages, and `build --check`."""

import html
import io
import re
from pathlib import Path

import pytest

import lstm_diagrams as ld
from lstm_diagrams.cli import main


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build_index(index, entry):
    Path("build.toml").write_text(f'index = "{index}"\n[[figure]]\nsubject = "gru"\n{entry}', encoding="utf-8")
    ld.build("build.toml")
    return Path(index).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("entry", "options"),
    [
        ('output = ["a.pdf", "a.svg"]', {}),
        ('output = "a.tex"', {}),
        ('output = "a.svg"\ntheme = "dark"\ntransparent = true', {"theme": "dark"}),
    ],
)
def test_index_embeds_visible_svg_image(entry, options):
    (source,) = re.findall('<img src="([^"]*)"', build_index("index.html", entry))
    assert Path(source).read_bytes() == ld.draw("gru", **options).to_bytes(".svg")


def test_captioned_frames_preserve_alt_texts():
    page = build_index("index.html", 'command = "walkthrough"\noutput = "stages/{}.tex"\ncaption = "Stages."')
    alt_texts = [html.unescape(alt) for alt in re.findall('alt="([^"]*)"', page)]
    assert alt_texts == [frame.alt for frame in ld.walkthrough("gru").frames]


def test_markdown_index_links_light_and_dark_files_and_preserves_maths():
    page = build_index("index.md", "theme = 'auto'\ncaption = 'Gate $z_t$ costs $5 *now*'")
    dark, light = re.search(
        r'<picture>\s*<source media="\(prefers-color-scheme: dark\)" srcset="(.*?)">\s*<img src="(.*?)"', page
    ).groups()
    assert [Path(path).read_bytes() for path in (light, dark)] == [
        ld.draw("gru", theme=theme).to_bytes(".svg") for theme in ("light", "dark")
    ]
    assert r"Gate $z_t$ costs \$5 \*now\*" in page


def test_check_writes_no_files_and_reports_stale_outputs(capsys):
    build_index("index.md", 'output = ["a.svg", "b.svg", "c.pdf"]')
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["build", "build.toml", "--check"])
    Path("a.svg").write_text("edited")
    ld.draw("lstm").save("c.pdf")
    Path("b.svg").unlink()
    with pytest.raises(SystemExit, match=r"^1$"):
        main(["build", "build.toml", "--check"])
    assert capsys.readouterr().err.split()[-3:] == ["a.svg", "b.svg", "c.pdf"]
    assert Path("a.svg").read_text() == "edited" and not Path("b.svg").exists()


def test_subject_on_standard_input_is_parsed_as_cell_file(monkeypatch):
    text = 'equations = "h = tanh(W @ x + U @ h[t-1])"\r\n'
    Path("cell.toml").write_text(text)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode("utf-8-sig"))))
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["draw", "-", "--input", "1,2", "-o", "a.svg"])
    assert Path("a.svg").read_bytes() == ld.draw("cell.toml", input="1,2").to_bytes(".svg")
