"""A training's progress, in a notebook."""

import html
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pocketrl.training.runs.session import Progress

SECONDS_BETWEEN = 0.25


def notebook_progress(world: str) -> Callable[["Progress"], None] | None:
    """Return a callback that keeps one line up to date, if this is a notebook's kernel."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if not hasattr(shell, "kernel"):
        return None
    from IPython.display import display

    def shown(share: float, status: str) -> dict[str, str]:
        bar = f'<progress value="{share:.3f}"></progress>'
        text = f"{world}: {share:.0%}, {status}"
        return {"text/plain": text, "text/html": f"{bar} {html.escape(text)}"}

    line, last = display(shown(0, "starting"), raw=True, display_id=True), 0.0

    def show(progress: "Progress") -> None:
        nonlocal last
        if "check_return" in progress.metrics or time.monotonic() - last > SECONDS_BETWEEN:
            last = time.monotonic()
            line.update(shown(progress.share, progress.status), raw=True)

    return show
