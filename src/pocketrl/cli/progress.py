"""Progress, as a bar on a terminal and as a few plain lines anywhere else."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import typer

PLAIN_LINES = 10


class _PlainLines:
    def __init__(self) -> None:
        self._printed = 0

    def show(self, done: float, total: float, line: str) -> None:
        if (due := int(done * PLAIN_LINES / total)) != self._printed:
            self._printed = due
            typer.echo(line, err=True)


class Tally:
    """Shows how many jobs or runs are done."""

    def __init__(self, what: str, bar: Any) -> None:
        self.what, self.bar, self.started = what, bar, time.monotonic()
        self.task, self.plain = bar.add_task(what, total=None), _PlainLines()

    def show(self, done: int, total: int) -> None:
        self.bar.update(self.task, completed=done, total=total)
        if self.bar.disable:
            seconds = time.monotonic() - self.started
            self.plain.show(done, total, f"{done:,} of {total:,} {self.what}, {seconds:.0f} s")

    def echo(self, stdout: bytes, stderr: bytes) -> None:
        """Pass on what a job printed, byte for byte, above the bar."""
        if stdout or stderr:
            self.bar.live.stop()
            for stream, data in ((sys.stdout, stdout), (sys.stderr, stderr)):
                unended = data and stream.isatty() and not data.endswith(b"\n")
                typer.echo(data + b"\n" * bool(unended), nl=False, file=stream.buffer)
            self.bar.start()


@contextmanager
def counting(what: str) -> Iterator[Tally]:
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    bar = progress.Progress(
        what,
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not console.is_terminal,
    )
    bar.start()
    try:
        yield Tally(what, bar)
    except KeyboardInterrupt:
        bar.live.stop()
        typer.echo(f"Stopped. Finished {what} are kept: repeat the command to go on.", err=True)
        raise typer.Exit(130) from None
    finally:
        bar.live.stop()


@contextmanager
def watching(world: str) -> Iterator[Callable[[Any], None]]:
    """Yield the callback that shows a training."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    if not console.is_terminal:
        plain = _PlainLines()
        yield lambda told: plain.show(told.share, 1, f"{told.share:4.0%}  {told.status}")
        return
    name, status = (
        TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[status]}")
    )
    columns = name, BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), status
    with Progress(*columns, console=console, refresh_per_second=4) as bar:
        task = bar.add_task(Path(world).name, total=1, status="starting (a first run compiles)")
        yield lambda progress: bar.update(task, completed=progress.share, status=progress.status)
