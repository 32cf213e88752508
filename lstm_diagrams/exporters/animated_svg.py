"""Merge the frames of an animation, so that constant shapes are written once."""

import re
from collections.abc import Mapping, Sequence

from lstm_diagrams.exporters.svg import SvgWriter, format_coordinate
from lstm_diagrams.scene.shapes import Group, Scene, Shape

_ATOMIC_GROUPS = ("node", "wire", "label", "value", "token")  # replaced as a whole between frames
_FRAME = re.compile(r'<g class="frame" data-step="(\d+)"[^>]*>')
_VERTICAL_SEGMENT = re.compile(r"M([\d.-]+) ([\d.-]+)L\1 ")


def _is_container(versions: Sequence[Shape]) -> bool:
    """Return whether `versions` are the same group in every frame, apart from the content of their children."""
    first = versions[0]
    if not isinstance(first, Group) or first.kind in _ATOMIC_GROUPS:
        return False
    empty_group = first._replace(children=(), source=None)
    return all(
        isinstance(other, Group)
        and other._replace(children=(), source=None) == empty_group
        and len(other.children) == len(first.children)
        for other in versions
    )


def _merge_frames(frames: Sequence[Sequence[Shape]], steps: Sequence[int]) -> list[Shape]:
    """Return the shapes that all frames share, followed by a group of each frame's other shapes."""
    shared: list[Shape] = []
    changing = []
    for versions in zip(*frames, strict=True):
        groups = [version for version in versions if isinstance(version, Group)]
        if all(version == versions[0] for version in versions):
            shared.append(versions[0])
        elif _is_container(versions):
            shared.append(groups[0]._replace(children=_merge_frames([group.children for group in groups], steps)))
        else:
            changing.append(versions)
    for step, frame_shapes in zip(steps, zip(*changing, strict=True), strict=False):
        shared.append(
            Group("frame", frame_shapes, {"data-step": str(step), "display": "inline" if step == steps[0] else "none"})
        )
    return shared


def render_animated_svg(scenes: Mapping[int, Scene], durations: Sequence[int]) -> str:
    """Return `scenes` as a looping SVG. `durations` are in milliseconds. Without SMIL, only the first is shown."""
    total, start, timers = sum(durations), 0, {}
    for step, duration in zip(scenes, durations, strict=True):
        times = f"0;{format_coordinate(start / total, 6)};{format_coordinate((start + duration) / total, 6)}"
        timers[str(step)] = (
            f'<animate attributeName="display" values="none;inline;none" keyTimes="{times}" calcMode="discrete"'
            f' dur="{total}ms" repeatCount="indefinite"/>'
        )
        start += duration
    writer, frames = SvgWriter(), list(scenes.values())
    content = writer.render_fragment(_merge_frames([scene.shapes for scene in frames], list(scenes)))
    content = _FRAME.sub(lambda match: match[0] + timers[match[1]], content)
    # Vertical bars dominate the file size, and V is shorter than L.
    return writer.render_document(frames[0], _VERTICAL_SEGMENT.sub(r"M\1 \2V", content))
