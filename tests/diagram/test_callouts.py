"""--callout: remarks that are tied to a signal and touch nothing."""

import io
import random
import zipfile

import pytest
from callout_reading import list_callout_faults, read_callouts
from font_sizes import list_font_sizes, to_pixels
from readback import list_faults, read_figure

import lstm_diagrams as ld
from lstm_diagrams.equations.cell_file import list_built_in_cells, read_built_in_cell

REMARKS = {
    "c": "**This is a plain sum**, so the gradient passes back through it unchanged.",
    "f": "Start its bias near 1, and an untrained cell keeps most of what it holds.",
    "h[t-1]": "All four layers read this wire, so one matrix product can serve them all.",
}
TEXTS = ("Short.", "Near $1$, it keeps $c_{t-1}$ almost unchanged for many steps.", *REMARKS.values())
INPUT = [[0.5, -1.0], [1.0, 0.25], [-0.5, 2.0]]


def list_remarks(svg):
    return [(item.signal, item.text) for item in read_figure(svg).items if item.kind == "label" and item.signal]


def test_lstm_callouts_are_outside_the_cell_with_leader_lines():
    svg = ld.draw("lstm", callout=REMARKS).to_svg()
    assert list_remarks(svg) == [(signal, text.replace("**", "")) for signal, text in REMARKS.items()]
    assert not any(callout.discs for callout in read_callouts(read_figure(svg)))
    assert list_callout_faults(svg) == [] == list_faults(svg, read_built_in_cell("lstm").cell)


def test_enclosed_signal_callout_uses_numbered_marker_and_footnote():
    figure = read_figure(ld.draw("lstm", callout={"i * g": "What comes in."}).to_svg())
    (callout,), (panel,) = read_callouts(figure), figure.panels
    remark = next(label for label in panel.labels if label.signal)
    assert len(callout.discs) == 2 == sum(label.text == "1" for label in panel.labels)
    assert remark.box[1] > max(wire.box[3] for wire in panel.wires)


@pytest.mark.parametrize("name", list_built_in_cells())
def test_random_callouts_are_anchored_to_signals_without_overlaps(name):
    rng = random.Random(name)
    signals = list(read_built_in_cell(name).cell.nodes)
    callouts = {signal: rng.choice(TEXTS) for signal in rng.sample(signals, 3)}
    svg = ld.draw(name, style=rng.choice(["olah", "paper", "graph"]), callout=callouts).to_svg()
    assert [signal for signal, _ in list_remarks(svg)] == list(callouts)
    assert list_callout_faults(svg) == []


@pytest.mark.parametrize(
    "options",
    [
        {"input": INPUT},
        {"input": INPUT, "style": "paper", "gradients": True},
        {"input": INPUT, "hidden_size": 1, "show_weights": True},
        {"overview": True},
        {"unroll": 3, "collapse_outer": True},
        {"width": "slide"},
    ],
    ids=lambda options: ",".join(options),
)
def test_callouts_have_no_overlaps_in_other_views(options):
    svg = ld.draw("lstm", callout=REMARKS, **options).to_svg()
    assert len(list_remarks(svg)) == 3 and list_callout_faults(svg) == []


@pytest.mark.parametrize(("options", "index"), [({}, 1), ({"input": INPUT}, 2), ({"input": INPUT, "step": 0}, 0)])
def test_unrolled_figure_anchors_callouts_to_the_selected_step(options, index):
    figure = read_figure(ld.draw("lstm", unroll=3, callout={"c": "A sum."}, **options).to_svg())
    (callout,) = read_callouts(figure)
    assert callout.panel is figure.panels[index]


@pytest.mark.parametrize(
    ("lang", "text"),
    [
        ("en", REMARKS["f"]),
        ("ja", "忘却ゲートが $1$ に近いとき、セル状態はほとんど変わらずに次のステップへ進みます。"),
        ("zh-Hans", "遗忘门接近 $1$ 时，细胞状态几乎不变地传到下一步，梯度也不会消失。"),
        ("zh-Hant", "遺忘閘接近 $1$ 時，細胞狀態幾乎不變地傳到下一步，梯度也不會消失。"),
        ("ko", "망각 게이트가 $1$에 가까우면 셀 상태가 거의 그대로 다음 단계로 전달됩니다."),
    ],
)
def test_figure_with_callouts_fits_column_width(lang, text):
    svg = ld.draw("lstm", width="85mm", lang=lang, callout={"c": text, "f": text}).to_svg()
    assert to_pixels(read_figure(svg).root.get("width")) == pytest.approx(to_pixels("85mm"), abs=0.1)
    assert min(size for _, size in list_font_sizes(svg)) >= to_pixels("7pt") - 0.01
    assert len(list_remarks(svg)) == 2 and list_callout_faults(svg) == []


def test_side_callout_margin_is_reserved_before_cell_stretching():
    (callout,) = read_callouts(read_figure(ld.draw("lstm", width="175mm", callout={"f": REMARKS["f"]}).to_svg()))
    assert not callout.discs


def test_long_callout_is_positioned_below_the_cell():
    svg = ld.draw("lstm", width="85mm", callout={"c": "A long remark. " * 40}).to_svg()
    assert read_callouts(read_figure(svg))[0].discs and list_callout_faults(svg) == []


@pytest.mark.parametrize("subjects", [("lstm", "gru"), ("lstm",)])
def test_comparison_numbers_callout_markers_across_panels(subjects):
    callouts = {"i * g": "What comes in."} | ({"1 - z": "What is let go."} if "gru" in subjects else {})
    svg = ld.compare(*subjects, callout=callouts, width="175mm", style="olah" if "gru" in subjects else None).to_svg()
    numbers = [[label.text for label in panel.labels if label.text.isdigit()] for panel in read_figure(svg).panels]
    assert numbers == [["1", "1"], ["2", "2"]] and list_callout_faults(svg) == []


def test_walkthrough_renders_each_callout_once_and_preserves_cell_position():
    svgs = [frame.to_svg() for frame in ld.walkthrough("lstm", callout=REMARKS).frames]
    assert [[signal for signal, _ in list_remarks(svg)] for svg in svgs] == [["f", "h[t-1]"], [], ["c"], []]
    assert len({min(node.box for node in read_figure(svg).panels[0].nodes) for svg in svgs}) == 1


def test_callout_positions_are_constant_across_animation_frames():
    scenes = ld.animate("lstm", input=INPUT, callout=REMARKS).scenes.values()
    svgs = [ld.Figure(scene, "frame", []).to_svg() for scene in scenes]
    boxes = {tuple(callout.leader.box for callout in read_callouts(read_figure(svg))) for svg in svgs}
    assert len(boxes) == 1 and len(boxes.pop()) == 3


@pytest.mark.parametrize("options", [{}, {"overview": True}, {"anonymous": True}, {"unroll": 2}])
def test_alt_text_contains_callout_text(options):
    assert "Keep 1 here." in ld.draw("lstm", callout={"c": "**Keep** $1$ here."}, **options).alt


def test_empty_callout_is_not_rendered():
    assert ld.draw("lstm", callout={"f": " "}).to_svg() == ld.draw("lstm").to_svg()


@pytest.mark.parametrize(
    ("callout", "message"),
    [
        ({"ff": "A"}, "no signal 'ff'. Did you mean 'f'"),
        ({"c[t-2]": "A"}, r"Did you mean 'c\[t-1\]'"),
        ({"f": 3}, "must be a string"),
        ({"f": r"$\nonsense$"}, "nonsense"),
    ],
)
def test_invalid_callout_is_rejected(callout, message):
    for draw_figure in (ld.draw, lambda subject, **options: ld.compare(subject, "gru", **options)):
        with pytest.raises(ld.Error, match=message) as error:
            draw_figure("lstm", callout=callout)
        assert error.value.option == "callout"


def test_build_file_exports_callouts_as_text_in_every_editable_format(tmp_path):
    path = tmp_path / "build.toml"
    outputs = '["a.svg", "a.pptx", "a.drawio", "a.tex"]'
    path.write_text(f'[[figure]]\nsubject = "lstm"\noutput = {outputs}\ncallout = {{ f = "Keeps <b> & more" }}\n')
    svg, pptx, drawio, tikz = (output.read_bytes() for output in ld.build(path))
    assert list_remarks(svg.decode()) == [("f", "Keeps <b> & more")]
    assert b"Keeps &lt;b&gt; &amp; more" in zipfile.ZipFile(io.BytesIO(pptx)).read("ppt/slides/slide1.xml")
    assert b"Keeps &amp;lt;b&amp;gt; &amp;amp; more" in drawio.replace(b"&amp;nbsp;", b" ")
    assert rb"Keeps\ $<$b$>$\ \&\ more" in tikz


def test_callouts_on_the_same_signal_are_concatenated():
    svg = ld.draw("lstm", callout=["f=**First**, $a=1$.", "f=**Second** remark."]).to_svg()
    assert list_remarks(svg) == [("f", "First, a = 1. Second remark.")]


def test_compared_cells_are_aligned_if_one_has_a_top_callout():
    def measure_offset(**options):
        panels = read_figure(ld.compare("lstm", "gru", **options).to_svg()).panels
        first, second = (min(node.box[1] for node in panel.nodes) for panel in panels)
        return first - second

    assert measure_offset(callout={"c": REMARKS["c"]}) == pytest.approx(measure_offset(), abs=0.02)


@pytest.mark.parametrize("name", ["lstm", "mamba2"])
def test_callouts_are_anchored_to_rings_and_diagonal_wires(name):
    state = read_built_in_cell(name).cell.states[0]
    svg = ld.draw(name, style="paper", callout={"x": "Input.", f"{state}[t-1]": "Previous state."}).to_svg()
    assert len(list_remarks(svg)) == 2 and list_callout_faults(svg) == []


def test_every_signal_of_a_narrow_cell_can_have_a_callout():
    callouts = dict.fromkeys(read_built_in_cell("lstm").cell.nodes, "A remark.")
    svg = ld.draw("lstm", width="85mm", callout=callouts).to_svg()
    assert len(list_remarks(svg)) == len(callouts) and list_callout_faults(svg) == []
