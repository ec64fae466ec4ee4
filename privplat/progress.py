"""Shows a run's progress on standard error: bars on a terminal, and plain lines in a log."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from privplat.errors import tracebacks

if TYPE_CHECKING:
    from privplat.core.engine.graph import Outcome

_WORTH_A_LINE_SECONDS = 1
_HEARTBEAT_SECONDS = 20


class ProgressDisplay:
    """Failures and warnings are shown even when `quiet`.

    `brief` is for a run that ends in its conclusion. What that will say is left out, and so is each step's time.
    """

    def __init__(self, quiet: bool = False, brief: bool = False) -> None:
        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
        interactive = self._console.is_terminal or self._console.is_jupyter
        self._quiet, self._brief = quiet, brief
        self._lines = not quiet and not interactive
        self._bars = Progress(
            BarColumn(bar_width=20),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            disable=quiet or not interactive,
        )
        self._study = self._bars.add_task("reading the dataset", total=None)
        self._step = self._bars.add_task("", total=None, visible=False)
        self._total = self._done = 0
        self._warned: set[str] = set()
        self._label, self._last_line = "", time.monotonic()

    def __enter__(self) -> Self:
        if not self._bars.disable:
            self._bars.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._bars.disable:
            self._bars.stop()

    def planned(self, steps: int, anew: bool = False) -> None:
        self._total, self._done = steps, 0 if anew else self._done
        self._bars.update(self._study, total=steps, completed=self._done, description=f"{steps} steps")

    def started(self, label: str) -> None:
        self._label = label
        self._bars.reset(self._step, total=1, description=label, visible=True)

    def advanced(self, share: float) -> None:
        self._bars.update(self._step, completed=share)
        if time.monotonic() - self._last_line > _HEARTBEAT_SECONDS:
            self._line(f"{self._label}: {share:.0%}")

    def finished(self, label: str, outcome: Outcome) -> None:
        self._done += 1
        self._bars.advance(self._study)
        if outcome.status == "failed":
            tracebacks.debug(outcome.trace or "")  # It may come from a worker.
            self._console.print(f"failed: {outcome.error}")
        elif outcome.status == "computed" and (
            (outcome.seconds > _WORTH_A_LINE_SECONDS and not self._brief)
            or time.monotonic() - self._last_line > _HEARTBEAT_SECONDS
        ):
            self._line(f"{label}: {outcome.seconds:.1f} s")

    def warn(self, message: str, in_conclusion: bool = False) -> None:
        # Each seed of a study has the same ones.
        if message not in self._warned and not (in_conclusion and self._brief):
            self._warned.add(message)
            self._console.print(f"warning: {message}")

    def tell(self, message: str) -> None:
        if not self._quiet:
            self._console.print(message)

    def _line(self, text: str) -> None:
        self._last_line = time.monotonic()
        if self._lines:
            self._console.print(f"[{self._done}/{self._total}] {text}")
