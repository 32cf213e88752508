"""Check a range of steps against a limit."""

import math
from collections.abc import Sequence

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.importers.subjects import Subject
from lstm_diagrams.runtime.signals import get_signal_sizes
from lstm_diagrams.scene.shapes import PIXELS_PER_U, Scene

_MAX_GIF_SIDE_PIXELS = 65_535  # the limit of the GIF format


def check_step_count(steps: range, max_steps: int, reason: str, alternative_hint: str = "") -> None:
    """Raise if `steps` is longer than `max_steps`. The message has `reason`, a valid range and `alternative_hint`."""
    if len(steps) > max_steps:
        example = format_option("steps", slice(steps.start, steps.start + max_steps))
        hints = [f"choose fewer steps, such as {example}"] if max_steps > 0 else []
        hint = ", or ".join(filter(None, [*hints, alternative_hint]))
        raise Error(f"{reason}. {hint[:1].upper()}{hint[1:]}.", option="steps")


def check_gif_limits(scene: Scene, steps: range) -> None:
    """Reject a GIF of `steps` frames like `scene` if it is transparent or has too many pixels."""
    if scene.background is None:
        cause = f"{format_option('transparent', True)}: a GIF has no partial transparency for antialiased text"
        raise Error(f"{cause}. Save it as .svg, or omit the option.", option="transparent")
    width, height = (math.ceil(side * scene.scale * PIXELS_PER_U) for side in (scene.width, scene.height))
    check_step_count(
        steps,
        limits.GIF_PIXELS // (width * height) if max(width, height) <= _MAX_GIF_SIDE_PIXELS else 0,
        f"{len(steps):,} frames of {width:,} × {height:,} pixels are too large for a GIF, whose limit is"
        f" {limits.GIF_PIXELS:,} pixels",
        f"lower {format_option('scale')}, or save it as .svg",
    )


def _count_step_values(subject: Subject) -> int:
    """Return the total width of all signals, without running the model."""
    assert subject.model is not None
    layer_direction = next(
        candidate
        for candidate in subject.model.layers[subject.layer].directions
        if candidate.is_backward == subject.is_backward
    )
    return sum(get_signal_sizes(layer_direction).values())


def check_value_count(subjects: Sequence[Subject], steps: range, limit: int, figure: str) -> None:
    """Raise if the signals of `subjects` total more than `limit` values over `steps`."""
    values_per_step = sum(map(_count_step_values, subjects))
    cause = f"{subjects[0].name}: {len(steps):,} steps hold {values_per_step * len(steps):,} values"
    check_step_count(
        steps, limit // values_per_step, f"{cause}, more than {figure}'s limit of {limit:,}", "use heatmap"
    )
