"""Route orthogonal wires through the channel between two rows, with one horizontal track for each signal."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count, permutations
from typing import NamedTuple

CLEARANCE = 0.68  # between parallel vertical wires


class Track(NamedTuple):
    """A horizontal wire segment, with the x coordinates of its pins in the rows `below` and `above`."""

    signal: str
    is_dashed: bool
    below: tuple[float, ...]
    above: tuple[float, ...]
    jog: tuple[float, ...] = ()  # the x of the link to the signal's other track, if it has two

    @property
    def pins(self) -> list[float]:
        """The x coordinates at which wires join the track, in ascending order."""
        return sorted({*self.below, *self.above, *self.jog})


def _has_vertical_constraint(a: Track, b: Track, forks: Mapping[str, str]) -> bool:
    if a.signal == b.signal or forks.get(a.signal) == b.signal:
        return bool(a.below) and (a.signal == b.signal or bool(b.below))
    return any(abs(x - other) < CLEARANCE for x in a.below for other in b.above)


def _assign_unblocked_levels(tracks: Sequence[Track], forks: Mapping[str, str]) -> dict[Track, int]:
    """Assign levels to `tracks` bottom-up, reducing crossings. Stop if the remaining constraints form a cycle."""
    spans = {track: (track.pins[0], track.pins[-1]) for track in tracks}
    overlapping: dict[Track, list[Track]] = {track: [] for track in tracks}
    predecessors: dict[Track, set[Track]] = {track: set() for track in tracks}
    for a, b in permutations(tracks, 2):
        if spans[a][0] - CLEARANCE < spans[b][1] and spans[b][0] - CLEARANCE < spans[a][1]:
            overlapping[a].append(b)
            if _has_vertical_constraint(a, b, forks):
                predecessors[b].add(a)

    def compute_crossing_cost(a: Track, b: Track) -> int:
        """Return the crossing cost of `a` below `b` minus that of `b` below `a`. Dashed tracks cost more."""
        pins = ((a.above, b, 1), (b.below, a, 1), (b.above, a, -1), (a.below, b, -1))
        return sum(
            sign * (3 if t.is_dashed else 2) for xs, t, sign in pins for x in xs if spans[t][0] < x < spans[t][1]
        )

    crossing_costs = {a: sum(compute_crossing_cost(a, b) for b in overlapping[a]) for a in tracks}
    levels: dict[Track, int] = {}
    while ready := [track for track in tracks if track not in levels and not predecessors[track]]:
        track = min(ready, key=crossing_costs.__getitem__)
        levels[track] = 1 + max((levels.get(other, -1) for other in overlapping[track]), default=-1)
        for other in overlapping[track]:
            predecessors[other].discard(track)
            crossing_costs[other] -= compute_crossing_cost(other, track)
    return levels


def _split_track(track: Track, others: Sequence[Track]) -> Iterator[Track]:
    """Split `track` in two, joined by a jog at an x coordinate that `others` leave free."""
    occupied_xs, middle = [x for other in others for x in other.pins], (track.pins[0] + track.pins[-1]) / 2
    candidate_xs = (round(middle + 0.15 * step * side, 2) for step in count() for side in (1, -1))
    jog = next(x for x in candidate_xs if all(abs(x - other) > CLEARANCE + 0.1 for other in occupied_xs))
    yield track._replace(above=(), jog=(jog,))
    yield track._replace(below=(), jog=(jog,))


def assign_track_levels(tracks: Sequence[Track], forks: Mapping[str, str]) -> dict[Track, int]:
    """Assign each of `tracks` a level, from 0 at the bottom, or -1 for a straight wire.

    `forks` maps each previous state that branches off in this channel to the state whose wire it branches from.
    """
    straight = [track for track in tracks if len(track.pins) == 1]
    bent = [track for track in tracks if len(track.pins) > 1]
    while len(levels := _assign_unblocked_levels(bent, forks)) < len(bent):
        # Two wires that swap positions form a constraint cycle, which a jog breaks.
        blocked_tracks = [track for track in bent if track not in levels]
        blocking = (
            a
            for a in blocked_tracks
            if a.below and a.above and any(_has_vertical_constraint(a, b, forks) for b in blocked_tracks if b != a)
        )
        track = next(blocking)
        bent = [*(other for other in bent if other != track), *_split_track(track, [*straight, *bent])]
    return dict.fromkeys(straight, -1) | levels
