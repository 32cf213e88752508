"""Time one more figure in a running process, the automatic layout alone, and a build."""

import multiprocessing
import statistics

import samples
from timing import COMMAND, format_duration, format_target, measure_best, measure_best_processes, print_table, time_call

import lstm_diagrams as ld
from lstm_diagrams.common.option_specs import Appearance, CommandOptions, View
from lstm_diagrams.diagram import cell_geometry
from lstm_diagrams.importers.subjects import open_subject
from lstm_diagrams.styling.render_context import RenderContext
from lstm_diagrams.styling.signal_formatter import SignalFormatter

ROUNDS = 5
FIGURES = {f"{cell}, {style}": (cell, style) for cell in samples.CATALOGUE for style in samples.STYLES}


def time_drawing(figure, **options):
    return time_call(lambda: ld.draw(figure[0], style=figure[1], **options).to_svg())


def time_first_drawings():
    """Draw each figure once, in a process that has so far drawn only a small cell of another kind."""
    for style in samples.STYLES:
        time_drawing((samples.write_stacked_cell(4), style))
    return measure_best(time_drawing, FIGURES, 1)


def time_unseen_cells():
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        runs = [pool.apply(time_first_drawings) for _ in range(ROUNDS)]
    return {name: min(run[name] for run in runs) for name in FIGURES}


def time_layout(figure):
    formatter = SignalFormatter(RenderContext(Appearance(), View()), open_subject(figure[0], CommandOptions()))
    cell_geometry._place_and_route.cache_clear()
    cell_geometry._compute_layout.cache_clear()
    return time_call(cell_geometry.compute_cell_geometry, formatter, figure[1])


def format_row(job, times, target):
    worst = max(times, key=times.get)
    slowest = format_duration(times[worst]) + (f" ({worst})" if len(times) > 1 else "")
    return [
        job,
        format_duration(statistics.median(times.values())),
        slowest,
        format_target(format_duration(target), times[worst] < target),
    ]


def main():
    model, x = ld.load("lstm", input_size=32, hidden_size=32), samples.write_series(100, 32)
    annotated = measure_best(
        lambda style: time_drawing((model, style), input=x), {s: s for s in samples.STYLES}, ROUNDS
    )
    cells = {"stacked": samples.write_stacked_cell(40), "tangled": samples.write_tangled_cell(40)}
    large = {f"{name}, {style}": (cell, style) for name, cell in cells.items() for style in samples.STYLES}
    build = measure_best_processes({"": [*COMMAND, "build", samples.write_article(30)]}, ROUNDS)[""]
    rows = [
        format_row(
            "One more SVG, of a catalogue cell drawn before", measure_best(time_drawing, FIGURES, ROUNDS), 0.015
        ),
        format_row("One more SVG, of a catalogue cell never seen", time_unseen_cells(), 0.015),
        format_row("One more SVG, with a run of 32 units × 100 steps", annotated, 0.015),
        format_row("Layout of a catalogue cell", measure_best(time_layout, FIGURES, ROUNDS), 0.03),
        format_row("Layout of 40 equations", measure_best(time_layout, large, 2), 1),
        format_row("`build` of thirty figures, whole process", {"": build.seconds}, 2),
    ]
    print_table(["Job", "Median", "Slowest", "Target"], rows)
