"""Progress display: a bar on a terminal, and one updated line in a notebook."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from foretick.formatting import strip_control_characters

type ProgressCallback = Callable[[float, str], None]
"""Takes the completed fraction, from 0 to 1, and a status line."""

_MIN_UPDATE_INTERVAL_SECONDS = 0.5


def open_progress_bar() -> AbstractContextManager[ProgressCallback]:
    console = Console(stderr=True)
    return _open_notebook_progress() if console.is_jupyter else _open_terminal_progress(console)


@contextmanager
def _open_terminal_progress(console: Console) -> Iterator[ProgressCallback]:
    columns = (
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("left  {task.description}", markup=False),
    )
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task_id = progress.add_task("", total=1)
        yield lambda fraction, status: progress.update(
            task_id, completed=fraction, description=strip_control_characters(status)
        )


@contextmanager
def _open_notebook_progress() -> Iterator[ProgressCallback]:
    """Rich's progress bar would require ipywidgets in a notebook."""
    from IPython.display import display

    handle, last_update_time = display({"text/plain": ""}, raw=True, display_id=True), 0.0

    def update_progress(fraction: float, status: str) -> None:
        nonlocal last_update_time
        if time.monotonic() - last_update_time > _MIN_UPDATE_INTERVAL_SECONDS:
            handle.update({"text/plain": f"{fraction:4.0%}  {status}"}, raw=True)
            last_update_time = time.monotonic()

    try:
        yield update_progress
    finally:
        handle.update({"text/plain": ""}, raw=True)
