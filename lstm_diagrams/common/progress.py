"""A progress bar for long jobs, on standard error, and only if that is a terminal."""

import sys
from collections.abc import Iterable

_DISPLAY_DELAY_SECONDS = 0.5


def track_progress[Item](items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
    """Wrap `items` in a bar that is cleared at the end. Pass `total` for items that have no length."""
    if sys.stderr is None or not sys.stderr.isatty():
        return items
    from tqdm import tqdm

    bar: Iterable[Item] = tqdm(
        items, label, total, leave=False, delay=_DISPLAY_DELAY_SECONDS, bar_format="{l_bar}{bar}| {remaining} left"
    )
    return bar
