"""Fills the HTML templates. Every value is escaped."""

from importlib import resources
from typing import Any

import jinja2

from privplat import text
from privplat.conclusion.conclusion import Conclusion
from privplat.conclusion.next_steps import EVIDENCE
from privplat.dashboard.formats import Cell, Table
from privplat.errors import printable


def filled(template: str, **values: Any) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    source = resources.files(__package__).joinpath(template).read_text(encoding="utf-8")
    return printable(environment.from_string(source).render(text=text, **values))


def answer(conclusion: Conclusion) -> str:
    """The dashboard's first page, and the report's. Whoever reads it has the evidence at hand."""
    targets = [name for one in conclusion.standings[:1] for name in one.scores]
    rows: list[list[Cell]] = [
        [
            one.defense,
            text.VERDICTS.get(one.verdict or ""),
            *(None if score is None else f"{score:.2f}" for score in one.scores.values()),
            one.remark,
        ]
        for one in conclusion.standings
    ]
    standings = Table("Scores", ["defense", "verdict", *targets, ""], rows)
    steps = [step for step in conclusion.next if step.why != EVIDENCE]
    return filled("conclusion.html", conclusion=conclusion, standings=standings, steps=steps)
