"""Progress bars for terminals and notebooks, and progress lines for logs."""

import sys
from typing import NoReturn

from tqdm import tqdm

_DELAY_SECONDS, _LOG_SECONDS = 1.0, 30.0
_PERCENT_FORMAT = "{desc} {bar:20} {percentage:3.0f}% [{elapsed}]{postfix}"
_COUNT_FORMAT = "{desc}: {n:,.0f} [{elapsed}]{postfix}"


def create_progress_bar(description: str, total: float | None, *, show: bool) -> tqdm[NoReturn]:
    """Return a tqdm context manager, which stays silent during a short task."""
    is_interactive = "ipykernel" in sys.modules or sys.stderr.isatty()
    return tqdm(
        desc=description,
        total=total,
        disable=not show,
        delay=_DELAY_SECONDS if is_interactive else _LOG_SECONDS,
        mininterval=0.1 if is_interactive else _LOG_SECONDS,
        maxinterval=2 * _LOG_SECONDS,
        leave=False,
        file=sys.stdout if "ipykernel" in sys.modules else sys.stderr,
        bar_format=(_PERCENT_FORMAT if total else _COUNT_FORMAT) + "\n" * (not is_interactive),
    )
