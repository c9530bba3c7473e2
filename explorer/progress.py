"""A progress bar that appears only for long computations."""

import sys
from collections.abc import Iterable

from tqdm import tqdm

DELAY_SECONDS = 2.0


def track_progress[Item](items: Iterable[Item], total: int | None, label: str) -> Iterable[Item]:
    """Return `items`, with a delayed progress bar in a terminal or a notebook."""
    if "ipykernel" not in sys.modules and not (sys.stderr and sys.stderr.isatty()):
        return items
    return tqdm(items, label, total, leave=False, delay=DELAY_SECONDS, mininterval=0.25)
