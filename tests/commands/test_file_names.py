"""Default file names, and the output paths that use them."""

import os

import pytest

import lstm_diagrams as ld


def test_each_content_option_changes_the_default_name():
    options = [{}, {"theme": "dark"}, {"lang": "ja"}, {"step": 0}, {"step": 1}, {"step": -1}, {"style": "paper"}]
    options += [{"notation": "olah"}, {"focus": "f"}, {"unit": 0}, {"layer": 0}, {"gradients": True}, {"unroll": 2}]
    assert len({ld.draw("adder", **one).name for one in options}) == len(options)
    assert ld.draw("adder", style="paper", step=3, lang="ja", theme="light").name == "adder-paper-step3-ja"
    assert ld.heatmap("adder", steps="-3:", theme="dark").name == "adder-heatmap-stepsm3to-dark"
    assert ld.compare("lstm", "gru", lang="ko").name == "lstm-vs-gru-ko"


def test_default_name_is_short_and_omits_anonymous_cell_name():
    long = [ld.heatmap("adder", signals=["f * c[t-1]", "i * g"] * 9, unit=unit).name for unit in (0, -1)]
    assert long[0] != long[1] and all(len(name) <= 64 and name.replace("-", "").isalnum() for name in long)
    quiz = {ld.draw(cell, anonymous=True).name for cell in ("lstm", "gru")}
    assert len(quiz) == 2 and not any("lstm" in name or "gru" in name for name in quiz)


def test_braces_are_replaced_by_each_frame_name(tmp_path):
    sheet = ld.walkthrough("rnn", scale=0.2)
    assert ld.draw("rnn").save(tmp_path / "a-{}.tex") == tmp_path / "a-rnn-olah.tex"
    with pytest.raises(ld.Error, match=r"write \{\}"):
        sheet.save(tmp_path / "*.png")
    text = 'index = "i.md"\n[[figure]]\ncommand = "walkthrough"\nsubject = "elman"\nscale = 0.2\noutput = "s/{}.png"'
    (tmp_path / "b.toml").write_text(text)
    ld.build(tmp_path / "b.toml")
    frames = ld.walkthrough("elman", scale=0.2).frames
    written = {path.name: path.read_bytes() for path in (tmp_path / "s").iterdir()}
    assert len(frames) > 1 and written == {f"{frame.name}.png": frame.to_bytes(".png") for frame in frames}
    assert "![2. Output layer" in (tmp_path / "i.md").read_text(encoding="utf-8")


def test_figure_never_overwrites_its_layout_file(tmp_path):
    path, build = tmp_path / "same.svg", tmp_path / "b.toml"
    build.write_text('[[figure]]\nsubject = "rnn"\nsave_layout = "same.svg"\noutput = "same.svg"')
    with pytest.raises(ld.Error, match="'save_layout'"):
        ld.build(build)
    assert os.listdir(tmp_path) == ["b.toml"]
    with pytest.raises(ld.Error, match="save_layout="):
        ld.draw("rnn", save_layout=path).save(path)
    assert "[positions]" in path.read_text()
