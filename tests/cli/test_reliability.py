"""File contents after a full disk, an interrupt or an error, and settings files as editors save them."""

import os
import shlex
import signal
import subprocess
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pytest

import lstm_diagrams as ld
from lstm_diagrams.cli import main

BUILD = """
[[figure]]
subject = "rnn"
output = "a.dot"
[[figure]]
subject = "lstm"
output = ["new/deep/b.svg", "b.svg"]
"""
# Each command line, with the files that it would replace.
WRITERS = {
    "draw lstm -o b.svg": ["b.svg"],
    "draw lstm -o new/deep/b.svg": [],
    "trace char-lstm -o run.npz": ["run.npz"],
    "walkthrough lstm -o stages/": ["stages/lstm-1-forget.svg"],
    "walkthrough lstm -o new/": [],
    "build article.toml": ["a.dot", "b.svg"],
}


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("article.toml").write_text(BUILD)


def get_exit_status(line):
    with pytest.raises(SystemExit) as stop:
        main(shlex.split(line))
    return stop.value.code


def read_contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def create_existing_files(names):
    for path in map(Path, names):
        path.parent.mkdir(exist_ok=True)
        path.write_text("old")
    return read_contents()


@pytest.mark.skipif(os.name == "nt", reason="POSIX limits")
@pytest.mark.parametrize("line", WRITERS)
def test_disk_full_error_preserves_existing_files(line):
    """The system lets no file grow past 10 kB, which the build's first one does not need."""
    import resource

    def raise_disk_full():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    before = create_existing_files(WRITERS[line])
    done = subprocess.run(
        [sys.executable, "-B", "-m", "lstm_diagrams", *line.split()],
        env=os.environ | {"PYTHONPATH": str(Path(ld.__file__).parent.parent)},
        preexec_fn=raise_disk_full,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, len(done.stderr.splitlines()), read_contents()) == (1, 1, before)
    assert "cannot write the file" in done.stderr


@pytest.mark.parametrize("line", WRITERS)
def test_interrupt_during_the_last_write_preserves_existing_files(line, monkeypatch):
    before, write, written = create_existing_files(WRITERS[line]), Path.write_bytes, []
    last = {"walkthrough": 4, "build": 3}.get(line.split()[0], 1)

    def raise_interrupt(path, data):
        written.append(path)
        if len(written) == last:
            write(path, data[: len(data) // 2])
            raise KeyboardInterrupt
        write(path, data)

    monkeypatch.setattr(Path, "write_bytes", raise_interrupt)
    assert (get_exit_status(line), read_contents()) == (130, before)
    assert get_exit_status(line) == 0
    assert len(written) == 2 * last
    assert all(Path(name).read_bytes() != b"old" for name in WRITERS[line])


def test_directory_at_one_frame_path_prevents_all_writes(capsys):
    Path("stages", ld.walkthrough("lstm").frames[-1].name + ".svg").mkdir(parents=True)
    before = read_contents()
    assert (get_exit_status("walkthrough lstm -o stages/"), read_contents()) == (1, before)
    assert "it is a directory" in capsys.readouterr().err


@pytest.mark.parametrize(
    "line",
    [
        "trace lstm --input x.csv -o ./x.csv",
        "trace lstm --input x.csv -o linked.csv",
        "trace lstm --input 1 --weights w.npz -o w.npz",
        "draw cell.toml --save-layout cell.toml",
        "draw lstm --theme theme.svg --save-layout theme.svg",
        "draw lstm --theme theme.svg -o theme.svg",
        "heatmap adder --theme theme.svg -o theme.svg",
        "network lstm --theme theme.svg -o theme.svg",
        "animate adder --theme theme.svg -o theme.svg",
        "build own.toml",
    ],
)
def test_output_that_is_an_input_is_rejected(line, capsys):
    Path("x.csv").write_text("1,2\n3,4\n")
    Path("linked.csv").hardlink_to("x.csv")
    Path("cell.toml").write_text('equations = "h = tanh(W @ x + U @ h[t-1])"')
    Path("theme.svg").write_text('base = "dark"')
    Path("own.toml").write_text('[[figure]]\nsubject = "rnn"\nsave_layout = "own.toml"')
    np.savez("w.npz", **{f"{kind}_{gate}": np.ones((1,) * (1 + (kind != "b"))) for kind in "WUb" for gate in "figo"})
    before = read_contents()
    assert (get_exit_status(line), read_contents()) == (1, before)
    assert "also an input" in capsys.readouterr().err


@pytest.mark.parametrize(
    "line",
    [
        "draw lstm --title $\\\\nonsense$ -o old.svg",
        "draw lstm --unroll 24 --scale 20 -o old.png",
        "draw lstm --save-layout old.toml -o old.jpg",
        "draw lstm --save-layout old.toml -o old.png/cell.svg",
        "draw lstm --save-layout old.svg -o old.svg",
        "compare lstm missing.pt -o old.svg",
        "walkthrough adder --step 99 -o old.svg",
        "heatmap adder --signals q -o old.svg",
        "animate lstm -o old.svg",
        "trace adder --signals q -o old.npz",
    ],
)
def test_failed_command_preserves_existing_files(line):
    before = create_existing_files(["old.svg", "old.png", "old.npz", "old.toml"])
    assert (get_exit_status(line), read_contents()) == (1, before)


SETTINGS = {
    "theme": '# 青いテーマ\nbase = "dark"\nbackground = "#102030"\n',
    "lang": '# 言葉\nbase = "ja"\nforget_gate = "忘れるゲート"\n',
    "layout": '# 位置\nstyle = "olah"\n\n[positions]\n"h (out)" = [30.0, -4.5]\n',
}
HARMLESS = {
    "byte order mark": lambda text: text.encode("utf-8-sig"),
    "Windows lines": lambda text: text.replace("\n", "\r\n").encode(),
    "old Mac lines": lambda text: text.replace("\n", "\r").encode(),
    "decomposed, as macOS may": lambda text: unicodedata.normalize("NFD", text).encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "tabs and trailing spaces": lambda text: text.replace(" = ", "\t=\t").replace("\n", " \n\n").encode(),
}
# Each with the words that must name the cause.
HARMFUL = {
    "UTF-16": (lambda text: text.encode("utf-16"), "UTF-8"),
    "Shift JIS": (lambda text: text.encode("cp932"), "UTF-8"),
    "GBK": (lambda text: text.encode("gbk"), "UTF-8"),
    "curly quotes": (lambda text: text.replace('= "', "= “").encode(), "QUOTATION MARK"),
    "wide equals sign": (lambda text: text.replace("=", "＝").encode(), "FULLWIDTH EQUALS"),
    "wide space": (lambda text: text.replace(" = ", "\u3000= ").encode(), "IDEOGRAPHIC SPACE"),
    "no-break space": (lambda text: text.replace(" = ", " =\xa0").encode(), "NO-BREAK SPACE"),
    "wide number sign": (lambda text: text.replace("# ", "＃ ").encode(), "FULLWIDTH NUMBER SIGN"),
}


def draw_with_settings(option, data):
    Path("設定 1.toml").write_bytes(data)
    return ld.draw("lstm", **{option: "設定 1.toml"}).to_svg()


@pytest.mark.parametrize("option", SETTINGS)
@pytest.mark.parametrize("form", HARMLESS)
def test_settings_file_variant_produces_identical_figure(option, form):
    clean = draw_with_settings(option, SETTINGS[option].encode())
    assert clean != draw_with_settings(option, "".join(SETTINGS[option].splitlines(keepends=True)[:2]).encode())
    assert draw_with_settings(option, HARMLESS[form](SETTINGS[option])) == clean


@pytest.mark.parametrize("option", SETTINGS)
@pytest.mark.parametrize("form", HARMFUL)
def test_invalid_settings_file_error_names_the_cause(option, form):
    save, cause = HARMFUL[form]
    with pytest.raises(ld.Error, match=f"設定 1.toml.*{cause}"):
        draw_with_settings(option, save(SETTINGS[option]))
