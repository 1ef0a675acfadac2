"""Training metrics in TensorBoard."""

from pathlib import Path
from typing import Any

from rfa.errors import require_extra


class TensorBoard:
    """An `on_metrics` callback for any training.

    Args:
        directory: Gets one subdirectory of event files per run name, such as a stage's.
    """

    def __init__(self, directory: str | Path) -> None:
        require_extra("tensorboard", "tensorboard")
        self.directory = Path(directory).expanduser()
        self._writers: dict[str, Any] = {}

    def __call__(self, run_name: str, row: dict[str, float]) -> None:
        from tensorboard.summary import Writer

        # Created lazily: `directory` may be inside a run directory, which must start empty.
        if run_name not in self._writers:
            self._writers[run_name] = Writer(str(self.directory / run_name))
        for name, value in row.items():
            self._writers[run_name].add_scalar(name, value, int(row["steps"]))
        self._writers[run_name].flush()
