"""Checks a study and plans it, before anything is computed or stored."""

from contextlib import ExitStack
from typing import Any

from privplat.core.config.study import Study
from privplat.core.data.cohort import load_cohort
from privplat.core.encoders.base import OwnEncoder
from privplat.core.engine.cores import CoresExecutor, can_fork
from privplat.core.engine.executor import Executor
from privplat.core.engine.graph import Hardware, Watcher
from privplat.core.interface.context import Context
from privplat.core.plan.evaluation import Evaluation
from privplat.core.plan.planner import Planner
from privplat.core.plan.selection import Selection
from privplat.core.run.opening import OpenedStudy
from privplat.errors import InputError
from privplat.extras import require_extra
from privplat.storage.artifacts import Cache


class PreparedStudy:
    """A connection to a cluster lasts as long as `stack`."""

    def __init__(self, opened: OpenedStudy, stack: ExitStack) -> None:
        study, watcher, registry = opened.study, opened.watcher, opened.registry
        if study.workers > 1 or study.scheduler:
            require_extra("cluster", "--scheduler" if study.scheduler else "--workers")
        self.study, self.registry, self.warnings = study, registry, opened.warnings
        self.watcher = watcher
        self._client: Any = None
        selection = Selection(study, registry)
        self.hardware = self._hardware(watcher, stack)
        self.cohort = cohort = load_cohort(study, registry, selection.chains, listed=opened.listed)
        if study.max_leak is not None and not cohort.hide:
            raise InputError("--max-leak has nothing to judge: the study hides no target")
        self._try_encoders(selection, watcher)
        self.planner = Planner(study, cohort, registry, self.hardware, selection)
        self.evaluations = self.planner.evaluations()
        opened.warn_of_plugins()
        for finding in cohort.findings:
            opened.warn(finding["message"], in_conclusion=True)
        for label, file in cohort.stored.items():
            for finding in file.findings:
                opened.warn(f"{label}: {finding['message']}", in_conclusion=True)

    def tell_reach(self) -> None:
        hidden = [one for one in self.evaluations if one.role == "hide" and self.study.gives_verdicts]
        for line in dict.fromkeys(_reach(one, self.study) for one in hidden):
            self.watcher.tell(line)

    def executor(self, cache: Cache, watcher: Watcher, stack: ExitStack) -> Executor:
        """Its workers last as long as `stack`."""
        if self._client is None and self.study.workers == 1:
            return CoresExecutor(cache, watcher, stack) if can_fork() else Executor(cache, watcher)
        from privplat.core.dask.exchange import Network, SharedCache
        from privplat.core.dask.executor import ClusterExecutor

        shared: Any = (self.registry, cache, stack)
        if self._client is not None:
            return ClusterExecutor(cache, watcher, Network(self._client, *shared))
        return ClusterExecutor(cache, watcher, SharedCache(self.study.workers, self.hardware.device, *shared))

    def _try_encoders(self, selection: Selection, watcher: Watcher) -> None:
        sizes = {
            link: chain.size or self.cohort.size
            for chain in selection.chains
            for link in chain.defenses
            if isinstance(link, OwnEncoder) and self.cohort.images is not None
        }
        for encoder, size in sizes.items():
            encoder.fresh(Context(device=self.hardware.device)).try_out(size)
        for line in dict.fromkeys(filter(None, (encoder.introduced(size) for encoder, size in sizes.items()))):
            watcher.tell(line)

    def _hardware(self, watcher: Watcher, stack: ExitStack) -> Hardware:
        study = self.study
        if study.scheduler is None:
            return Hardware.chosen(study.device, study.precision)
        from privplat.core.dask import clients

        self._client = client = stack.enter_context(clients.remote(study.scheduler))
        return clients.hardware_of(client, study.device, study.precision, watcher)


def _reach(planned: Evaluation, study: Study) -> str:
    smallest = planned.scorer.smallest_tolerance
    line = f"{planned.victims.target.name}: the smallest tolerance that these subjects can support is {smallest:.3f}"
    if smallest > study.tolerance:
        line += f". At {study.tolerance:g}, this study can show a leak but cannot rule one out"
    return line
