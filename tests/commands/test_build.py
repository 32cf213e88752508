"""Build files, their index pages and --watch."""

import html
import os
import re
import shlex
from pathlib import Path
from urllib.parse import unquote

import pytest

import lstm_diagrams as ld
from lstm_diagrams.cli import main
from lstm_diagrams.commands.build.builder import IncrementalBuilder

GOOD = '[[figure]]\nsubject = "rnn"\noutput = "good.svg"\n'
CELL = 'equations = "h = tanh(W @ x + U @ h[t-1])"'
ARTICLE = r"""
title = "Gates & <cells> {body}"
index = ["index.html", "pages/README.md"]

[defaults]
subject = "lstm"
style = "paper"
theme = "dark"

[sections.ja]
heading = "日本語"
lang = "ja"

[[figure]]
output = ["plain #1.svg", "plain.tex"]
caption = '<script>"*'
theme = false

[[figure]]
section = "ja"
input = [[-1, 2.5e-3], [0, 1]]
initial = { c = [1, 0, -1] }
step = -2
focus = ["f", "i"]
label = { g = '$\tilde{c}_t$' }
title = "It's 50%"
legend = false
output = "values.svg"

[[figure]]
command = "network"
output = "network.svg"

[[figure]]
command = "walkthrough"
output = "stages/"

[[figure]]
command = "compare"
subjects = ["lstm", "gru"]
"""


def write_build_file(folder, text):
    (folder / "article.toml").write_text(text, encoding="utf-8")
    return folder / "article.toml"


def read_tree(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def built_directory(tmp_path_factory):
    folder = tmp_path_factory.mktemp("article")
    planned = IncrementalBuilder(path := write_build_file(folder, ARTICLE)).render_files()
    assert os.listdir(folder) == ["article.toml"]
    assert ld.build(path) == list(planned)
    assert read_tree(folder) == planned | {path: path.read_bytes()}
    return folder


def test_defaults_apply_only_to_commands_that_accept_them(built_directory):
    assert (built_directory / "plain #1.svg").read_bytes() == ld.draw("lstm", style="paper").to_svg().encode()
    assert (built_directory / "network.svg").read_bytes() == ld.network("lstm", theme="dark").to_svg().encode()
    assert "--style paper --theme dark --lang ja" in (built_directory / "index.html").read_text(encoding="utf-8")
    assert b"tikzpicture" in (built_directory / "plain.tex").read_bytes()
    assert (len(os.listdir(built_directory / "stages")), len(os.listdir(built_directory / "output"))) == (4, 1)


def test_index_page_commands_reproduce_their_figures(built_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (built_directory / "index.html").read_text(encoding="utf-8")
    for command in re.findall("<code>(.*)</code>", page):
        with pytest.raises(SystemExit, match=r"^0$"):
            main(shlex.split(html.unescape(command))[1:])
    pictures = [unquote(source) for source in re.findall('<img src="([^"]*)"', page)]
    assert len(pictures) == 8
    assert read_tree(tmp_path) == {tmp_path / picture: (built_directory / picture).read_bytes() for picture in pictures}


def test_index_pages_escape_user_text(built_directory):
    page = (built_directory / "index.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert "<title>Gates &amp; &lt;cells&gt; {body}</title>" in page
    assert page.index("network.svg") < page.index("日本語</h2>") < page.index("values.svg")
    markdown = (built_directory / "pages/README.md").read_text(encoding="utf-8")
    assert r'![\<script\>"\*](../plain%20%231.svg)' in markdown


def test_paths_resolve_relative_to_build_file(tmp_path, monkeypatch):
    (home := tmp_path / "post").mkdir()
    for folder, number in ((home, 1), (tmp_path, 2)):
        (folder / "x.csv").write_text(f"{number},2\n3,4\n")
    (home / "cell.toml").write_text(CELL)
    (home / "lstm").write_text("not the built-in cell")
    entries = [("cell.toml", "x.csv"), ("lstm", "1.e2,2")]
    figures = [f'[[figure]]\nsubject = "{s}"\ninput = "{x}"\nstep = 0\noutput = "{s}.svg"\n' for s, x in entries]
    write_build_file(home, '\ufefffolder = "img"\r\n' + "".join(figures))
    monkeypatch.chdir(tmp_path)
    assert ld.build("post/article.toml") == [Path("post/img/cell.toml.svg"), Path("post/img/lstm.svg")]
    expected = ld.draw(home / "cell.toml", input=[[1, 2], [3, 4]], step=0)
    assert (home / "img/cell.toml.svg").read_bytes() == expected.to_svg().encode()


def test_layout_is_saved_only_with_the_figures(tmp_path):
    saving = GOOD + 'save_layout = "places.toml"\n'
    with pytest.raises(ld.Error, match="figure 2"):
        ld.build(write_build_file(tmp_path, saving + '[[figure]]\nsubject = "nothing"'))
    assert os.listdir(tmp_path) == ["article.toml"]
    assert set(ld.build(write_build_file(tmp_path, saving))) == {tmp_path / "good.svg", tmp_path / "places.toml"}


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ('styel = "paper"', "unknown key 'styel'. Did you mean 'style'?"),
        ('style = "papre"', "key 'style': style = \"papre\": Did you mean 'paper'?"),
        ("hidden-size = 0", "key 'hidden-size'"),
        ("depth = 2", "key 'depth': draw has no option 'depth'. It belongs to: network."),
        ('command = "drwa"', "key 'command': 'drwa' produces no figure. Did you mean 'draw'?"),
        ('subject = "lsmt"', "key 'subject': 'lsmt' is neither"),
        ('subjects = ["lstm", "gru"]', "key 'subjects': draw takes one"),
        ("subject = 3", "key 'subject'"),
        ("step = 9", "key 'step': step = 9 is out of range"),
        ('input = "missing.csv"', "key 'input'"),
        ('theme = "drak"', "key 'theme'"),
        ('focus = "q"', "key 'focus'"),
        ('output = "a.jpg"', "key 'output'"),
        ('output = "GOOD.svg"', "is also written by"),
        ('output = "img/../good.svg"', "is also written by"),
        ('output = "article.toml/a.svg"', "not a directory"),
        ('output = "img\\new.svg"', "backslash"),
    ],
)
def test_error_names_the_figure_and_key_and_nothing_is_written(tmp_path, entry, message):
    with pytest.raises(ld.Error) as caught:
        ld.build(write_build_file(tmp_path, f'[defaults]\nsubject = "adder"\n{GOOD}[[figure]]\n{entry}'))
    assert "article.toml, figure 2" in str(caught.value)
    assert message in str(caught.value)
    assert os.listdir(tmp_path) == ["article.toml"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lists no figures"),
        ('[figure]\nsubject = "lstm"', "[[figure]]"),
        ('[[figures]]\nsubject = "lstm"', "Did you mean 'figure'?"),
        ("[[figure]]", "'subject' is missing"),
        (f'lang = "ja"\n{GOOD}', "under [defaults]"),
        (f'[defaults]\nlnag = "ja"\n{GOOD}', "[defaults]: unknown key 'lnag'"),
        (f'index = "index.txt"\n{GOOD}', ".html or .md"),
        (f'[sections.one]\n{GOOD}section = "on"', "Did you mean 'one'?"),
        (GOOD * 1001, "limit of 1,000"),
    ],
    ids=range(9),
)
def test_invalid_top_level_structure_is_rejected(tmp_path, text, message):
    with pytest.raises(ld.Error, match=re.escape(message)):
        ld.build(write_build_file(tmp_path, text))


def test_watch_rebuilds_changed_figures_and_continues_after_an_error(tmp_path, monkeypatch):
    path = write_build_file(tmp_path, GOOD + '[[figure]]\nsubject = "cell.toml"\noutput = "cell.svg"')
    saves = [CELL, CELL.replace("tanh", "tanhh"), CELL.replace("tanh", "sigmoid")]
    told, answered = [], [0]

    def edit_files_on_sleep(seconds):
        if len(told) > answered[0]:
            answered[0] = len(told)
            if not saves:
                raise KeyboardInterrupt
            (tmp_path / "cell.toml").write_text(saves.pop(0))

    monkeypatch.setattr("time.sleep", edit_files_on_sleep)
    with pytest.raises(KeyboardInterrupt):
        IncrementalBuilder(path).watch(told.append)
    assert [getattr(line, "name", "error") for line in told] == ["error", "good.svg", "cell.svg", "error", "cell.svg"]
    assert (tmp_path / "cell.svg").read_bytes() == ld.draw(tmp_path / "cell.toml").to_svg().encode()
