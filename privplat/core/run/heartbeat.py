"""Keeps a run's progress in the store, where the dashboard can follow it."""

import os
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from privplat.core.config.spec import parse
from privplat.core.config.study import Study
from privplat.core.data.cohort import Cohort
from privplat.core.engine.graph import Hardware, Outcome, Step, Watcher
from privplat.core.engine.keys import named_paths
from privplat.core.interface.plugin import Plugin
from privplat.core.run.records import setting_of
from privplat.errors import PrivplatError, describe
from privplat.storage import datasets, schema
from privplat.storage.store import Store

_SECONDS_BETWEEN_WRITES = 1


class Heartbeat:
    """A watcher that passes everything on to another."""

    def __init__(self, watcher: Watcher, store: Store, run_id: int) -> None:
        self._watcher, self.store, self.run_id = watcher, store, run_id
        self._planned = self._done = 0
        self._label, self._written = "", -float("inf")
        self._logs: list[schema.StepLog] = []

    @classmethod
    @contextmanager
    def of_new_run(
        cls, study: Study, cohort: Cohort, hardware: Hardware, watcher: Watcher, keys: Collection[str]
    ) -> Iterator[Self]:
        """Opens the study's store for a run of the steps with these keys. Leaving marks it finished, or stopped."""
        with Store(study.store, create=True) as store, store.in_use():
            record = study.as_json() | {datasets.PATHS: _paths_of(study.dataset), "folder": str(Path.cwd())}
            run_id = store.start_run(record, hardware.name, setting_of(study, cohort))
            store.use(run_id, keys)
            heartbeat = cls(watcher, store, run_id)
            try:
                heartbeat.planned(len(keys), anew=True)
                yield heartbeat
            except BaseException as error:
                stopped = "interrupted" if isinstance(error, KeyboardInterrupt) else describe(error)
                with suppress(PrivplatError):  # The first error says more.
                    heartbeat._write(ended=True, stopped=stopped)
                raise
            heartbeat._write(ended=True, stopped=None)

    def log(self, step: Step, outcome: Outcome) -> None:
        """Steps are written with the next beat: a transaction for each would cost more than the quick ones do."""
        logged = {name: getattr(outcome, name) for name in ("error", "trace", "seconds", "curves")}
        self._logs.append(schema.StepLog(run_id=self.run_id, key=step.key, label=step.label, **logged))
        self._beat(step.label)

    def planned(self, steps: int, anew: bool = False) -> None:
        self._planned = steps
        self._watcher.planned(steps, anew)

    def started(self, label: str) -> None:
        self._label = label
        self._watcher.started(label)
        self._beat(label)

    def advanced(self, share: float) -> None:
        self._watcher.advanced(share)
        self._beat(f"{self._label}: {share:.0%}")

    def finished(self, label: str, outcome: Outcome) -> None:
        self._done += 1
        self._watcher.finished(label, outcome)

    def warn(self, message: str, in_conclusion: bool = False) -> None:
        self._watcher.warn(message, in_conclusion)

    def tell(self, message: str) -> None:
        self._watcher.tell(message)

    def _beat(self, step: str) -> None:
        if time.monotonic() - self._written > _SECONDS_BETWEEN_WRITES:
            self._write(step=step)

    def _write(self, **progress: Any) -> None:
        logs, self._logs = self._logs, []
        self.store.update_run(self.run_id, logs, planned=self._planned, done=self._done, **progress)
        self._written = time.monotonic()


def _paths_of(dataset: str | Plugin) -> list[str]:
    """Where a dataset lies: the path given, or those among its parameters. `./data` alone does not say."""

    def exists(text: str) -> bool:
        return os.path.exists(os.path.expanduser(text))  # noqa: PTH110, PTH111  (They never raise.)

    if isinstance(dataset, Plugin):
        return sorted(map(datasets.absolute, named_paths(dataset).values()))
    texts = [dataset] if exists(dataset) else parse(dataset)[0].items.values()
    return sorted(map(datasets.absolute, filter(exists, texts)))
