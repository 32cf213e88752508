"""Animations, read back from their SVG and GIF, and played in Chromium."""

import io
import subprocess
import sys
import xml.etree.ElementTree as ET
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageSequence
import pytest
from readback import list_faults, read_figure

import lstm_diagrams as ld
from lstm_diagrams.common import limits
from lstm_diagrams.exporters.png_pdf import svg_to_png
from lstm_diagrams.exporters.svg import to_svg

GRU = Path(__file__).parents[1] / "models" / "torch_gru_2layer_bidir"
TEXT = 'say("hi") + f(x)'


def run_cell(subject="lstm", units=3, steps=3, features=6):
    model = ld.load(subject, hidden_size=units, input_size=features)
    return model.run(np.random.default_rng(1).normal(size=(steps, features)))


def iterate_frames(svg):
    """Yield each step's number and still picture, in the order in which the SVG's own timers show them."""
    root = ET.fromstring(svg)
    groups = root.findall(".//{*}g[@class='frame']")
    times = {g: [float(time) for time in g.find("{*}animate").get("keyTimes").split(";")] for g in groups}
    for moment in sorted({start for _, start, _ in times.values()}):
        visible_groups = [group for group in groups if times[group][1] <= moment < times[group][2]]
        for group in groups:
            group.set("display", "inline" if group in visible_groups else "none")
        (step,) = {int(group.get("data-step")) for group in visible_groups}
        yield step, ET.tostring(root, "unicode")


def read_pixels(image):
    return np.asarray(image.convert("RGB")).astype(int)


@pytest.mark.parametrize(
    ("subject", "units", "options"),
    [
        ("lstm", 3, {"equations": True}),
        ("lstm", 32, {"style": "paper", "lang": "ja", "theme": "dark"}),
        ("gru", 1, {"focus": "reset", "legend": True, "title": "A $z$ gate"}),
        ("gru", 6, {"style": "graph"}),
        ("rnn", 200, {"unit": 7, "lang": "ko", "theme": "print"}),
    ],
)
def test_every_frame_is_a_valid_figure_of_its_step(subject, units, options):
    trace = run_cell(subject, units)
    step_frames = list(iterate_frames(ld.animate(trace, **options).to_svg()))
    assert [step for step, _ in step_frames] == [0, 1, 2]
    for step, svg in step_frames:
        assert list_faults(svg, trace.select().cell, trace.select().at(step), options.get("unit")) == []


def test_backward_direction_plays_from_the_last_step():
    trace = ld.load(GRU / "model.pth").run(np.load(GRU / "x.npy"))
    step_frames = list(iterate_frames(ld.animate(trace, layer=0, direction="backward", steps="2:5").to_svg()))
    assert [step for step, _ in step_frames] == [4, 3, 2]
    direction_trace = trace.select(0, "backward")
    assert list_faults(step_frames[0][1], direction_trace.cell, direction_trace.at(4)) == []


@pytest.mark.parametrize(
    ("subject", "options"),
    [
        ("char-lstm", {"text": TEXT, "steps": "8:12", "lang": "zh-Hans"}),
        ("adder", {"input": "3,1,0; -4000,1,0; 1e9,1,1", "style": "paper", "legend": True}),
        ("gru", {"input": "1,0; 90,-3; 0,0", "hidden_size": 9, "style": "graph"}),
    ],
)
def test_positions_are_constant_across_frames(subject, options):
    def get_positions(svg):
        figure = read_figure(svg)
        starts = [(item.kind, item.signal, *np.round(item.box[:2], 0)) for item in figure.items if "步 " in item.text]
        return (
            figure.box,
            starts,
            [(item.signal, item.shapes[0].box) for item in figure.items if "步 " not in item.text],
        )

    def mask_counter(svg):
        return svg.replace('aria-label="step ', 'aria-label="步 ')

    first, *others = (
        get_positions(mask_counter(svg)) for _, svg in iterate_frames(ld.animate(subject, **options).to_svg())
    )
    assert others
    assert all(other == first for other in others)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"subject": "char-lstm", "text": "a <b"}, ["a", "␣", "<", "b"]),
        ({"subject": "rnn", "input": "1,-2; 0.5,3"}, ["1.00", "−2.00", "0.50", "3.00"]),
        ({"subject": "rnn", "input": np.ones((4, 9)), "steps": "1:"}, ["1", "2", "3"]),
    ],
)
def test_timeline_renders_tokens_values_or_indices_and_marks_current_step(options, expected):
    root = ET.fromstring(ld.animate(**options).to_svg())
    chips = root.findall(".//{*}g[@class='token'][@data-step]")
    assert [label.get("aria-label") for chip in chips for label in chip.findall("{*}g[@class='label']")] == expected
    marks = root.findall(".//{*}g[@class='timeline']/{*}g[@class='frame']")
    for chip, mark in zip(chips, marks, strict=True):
        assert mark.get("data-step") == chip.get("data-step")
        assert mark.find(".//{*}rect").get("x") == chip.find("{*}rect").get("x")


@pytest.mark.parametrize(("theme", "background"), [("light", (255, 255, 255)), ("dark", (0x11, 0x16, 0x1F))])
def test_each_gif_frame_matches_the_colours_of_its_step(theme, background):
    animation = ld.animate(run_cell(units=8), theme=theme, focus="forget", scale=0.8)
    gif = PIL.Image.open(io.BytesIO(animation.to_bytes(".gif")))
    assert (gif.n_frames, gif.info["loop"]) == (3, 0)
    for frame, scene, time in zip(
        PIL.ImageSequence.Iterator(gif), animation.scenes.values(), animation.durations, strict=True
    ):
        expected_pixels = read_pixels(PIL.Image.open(io.BytesIO(svg_to_png(to_svg(scene), 1))))
        assert np.abs(read_pixels(frame) - expected_pixels).max() < 40
        assert np.abs(read_pixels(frame) - expected_pixels).mean() < 0.5
        assert tuple(read_pixels(frame)[0, 0]) == tuple(read_pixels(frame)[-1, -1]) == background
        assert frame.info["duration"] == time


def test_arithmetic_operator_positions_are_constant_across_frames():
    svg = ld.animate("adder", input="3,1,0; -40,1,0; -1e9,1,1", equations=True).to_svg()
    positions = set()
    for step, still in iterate_frames(svg):
        assert list_faults(still) == []
        line = ET.fromstring(still).find(f".//*[@class='arithmetic'][@data-signal='c']/*[@data-step='{step}']/*/{{*}}g")
        signs = [use for span in line if not span.get("data-term") for use in span.iter() if use.get("x")]
        positions.add((line.get("transform"), *((sign.get("x"), sign.get("y")) for sign in signs)))
    assert len(positions) == 1
    assert len(positions.pop()) == 5  # the line's own place, then = ⊗ + ⊗


def test_chromium_plays_the_svg(visit, tmp_path):
    animation = ld.animate("adder")
    page, start = visit(animation.save(tmp_path / "adder.svg")), 0
    read_values_script = """seconds => {
        document.documentElement.pauseAnimations();
        document.documentElement.setCurrentTime(seconds);
        const cards = [...document.querySelectorAll('.value[data-signal="c"]')];
        return cards.filter((card) => card.getBoundingClientRect().width).map((card) => +card.dataset.value);
    }"""
    for total, duration in zip([3, 7, 7, 7, 0, 3], [*animation.durations, 100], strict=True):
        assert page.evaluate(read_values_script, (start + duration / 2) / 1000) == [pytest.approx(total, abs=0.01)]
        start += duration


def test_svg_of_50_steps_and_128_units_is_within_size_limit():
    assert len(ld.animate(run_cell(units=128, steps=50, features=128)).to_bytes(".svg")) < 3e6


def test_single_step_animation_is_static_image():
    animation = ld.animate("adder", steps="1:2", scale=0.3)
    assert list_faults(animation._repr_svg_()) == []
    assert PIL.Image.open(io.BytesIO(animation.to_bytes(".gif"))).n_frames == 1


def test_limit_errors_suggest_valid_step_range(monkeypatch):
    with pytest.raises(ld.Error, match=f'steps="10:{10 + limits.ANIMATION_STEPS}"'):
        ld.animate(run_cell(steps=1000), steps="10:")
    monkeypatch.setattr(limits, "ANIMATION_NUMBERS", 500)
    with pytest.raises(ld.Error, match='steps="0:2",'):
        ld.animate(run_cell(units=14))
    animation = ld.animate("adder", steps="1:", scale=0.3)
    width, height = PIL.Image.open(io.BytesIO(animation.to_bytes(".gif"))).size
    monkeypatch.setattr(limits, "GIF_PIXELS", int(2.5 * width * height))
    with pytest.raises(ld.Error, match='steps="1:3", or lower scale='):
        animation.to_bytes(".gif")
    assert ld.animate("adder", steps="1:3", scale=0.3).to_bytes(".gif")
    assert ld.animate("adder", steps="1:", scale=0.2).to_bytes(".gif")
    assert len(ld.animate(run_cell(units=14), steps="0:2").scenes) == 2


def test_transparent_gif_is_rejected_and_writes_no_file(tmp_path):
    with pytest.raises(ld.Error, match=r"Save it as \.svg"):
        ld.animate("adder", transparent=True).save(tmp_path / "a.gif")
    assert not list(tmp_path.iterdir())
    assert ld.animate("adder", transparent=True).save(tmp_path / "a.svg").exists()


def test_cli_and_api_write_identical_gif(tmp_path):
    command = [sys.executable, "-m", "lstm_diagrams", "animate", "adder", "--scale", "0.3"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert (tmp_path / "output/adder-olah-animation.gif").read_bytes() == ld.animate("adder", scale=0.3).to_bytes(
        ".gif"
    )
