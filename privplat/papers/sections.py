"""What a reproduction hands back."""

from dataclasses import dataclass, field
from typing import Any

from privplat.core.run.runner import Report


@dataclass(frozen=True)
class Section:
    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)


@dataclass
class Reproduction:
    """Tables for people, and the rows behind them. If a step failed there are no tables: they would have holes."""

    sections: list[Section] = field(default_factory=list)
    results: list[dict[str, Any]] = field(default_factory=list)
    summary: list[dict[str, Any]] = field(default_factory=list)
    steps: dict[str, int] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    def add(self, report: Report) -> Report:
        self.results += report.results
        self.summary += report.summary
        self.steps = {name: self.steps.get(name, 0) + count for name, count in report.steps.items()}
        self.failures += report.failures
        return report
