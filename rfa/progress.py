"""A progress bar on standard error, which becomes an occasional line when that is a log file."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

COMPILING = "compiling"
_LOG_SECONDS = 30


@contextlib.contextmanager
def progress_bar(label: str, total: int, done: int = 0, shown: bool = True) -> Iterator[Callable]:
    """Yield `advance(done, note)`."""
    console = Console(stderr=True, quiet=not shown)
    columns = BarColumn(20), TaskProgressColumn(), "ETA", TimeRemainingColumn()
    progress = Progress(
        "{task.description:8}",
        *columns,
        "{task.fields[note]}",
        console=console,
        refresh_per_second=2,
        redirect_stdout=False,
    )
    task = progress.add_task(label, total=total, completed=done, note=COMPILING)
    finished = threading.Event()

    def advance(done: int, note: str = "") -> None:
        if note == COMPILING:  # a resumed run's earlier steps must not count toward its speed
            progress.reset(task, completed=done, note=note)
        progress.update(task, completed=done, note=note)

    def log_periodically() -> None:
        """Runs on a thread, because a compilation or a single step can take minutes."""
        while not finished.wait(_LOG_SECONDS):
            console.print(progress)

    with progress, contextlib.ExitStack() as stack:
        if shown and not (console.is_interactive or console.is_jupyter):
            console.print(progress)
            (thread := threading.Thread(target=log_periodically, daemon=True)).start()
            stack.callback(thread.join)
            stack.callback(finished.set)
        yield advance
