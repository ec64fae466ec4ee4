"""The checks of a study that need no torch, so that a mistyped name is refused at once."""

from __future__ import annotations

from typing import TYPE_CHECKING

from privplat.core.config import spec
from privplat.core.config.registry import Registry
from privplat.core.config.study import Study
from privplat.core.data.cohort import require_known_targets
from privplat.core.data.listings import load_listing

if TYPE_CHECKING:
    from privplat.core.engine.graph import Watcher


class OpenedStudy:
    def __init__(self, study: Study, watcher: Watcher) -> None:
        self.study, self.watcher, self.registry = study, watcher, Registry(study.plugins_dir)
        self.warnings: list[str] = []
        links = [link for choice in study.defense for link in spec.links_of(choice)]
        try:
            for kind, choices in (("defense", links), ("attack", study.attack), ("metric", study.metric)):
                for text in (one for one in choices if isinstance(one, str)):
                    self.registry.resolve(kind, text)
            self.listed = load_listing(study, self.registry)
            if not study.named:  # Its roster says more of a wrong dataset.
                require_known_targets(study, self.listed[1])
        finally:
            # Said even if the study is refused: a plugin that did not load is often why its name is unknown.
            self.warn_of_plugins()

    def warn(self, message: str, in_conclusion: bool = False) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
            self.watcher.warn(message, in_conclusion)

    def warn_of_plugins(self) -> None:
        for problem in self.registry.problems:
            self.warn(problem)
