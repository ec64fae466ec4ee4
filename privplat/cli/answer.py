"""A conclusion as text."""

import shutil
import sys
import textwrap
from collections.abc import Sequence

from privplat import text
from privplat.cli import render
from privplat.cli.render import Row
from privplat.errors import some

WIDEST = 120


def of_store(conclusions: Sequence[Row], summary: Sequence[Row], results: Sequence[Row]) -> None:
    """One block for each setting, since results from different data, sizes or splits do not compare."""
    by_setting = {one["setting"]: one for one in conclusions}
    for setting, rows in text.grouped(summary, lambda row: row["setting"]).items():
        if setting in by_setting:
            show(by_setting[setting], rows, results)
        else:  # One seed of several, as --superseded lists them.
            render.heading(rows[0])
            render.evidence(results, rows)


def show(conclusion: Row, summary: Sequence[Row], results: Sequence[Row] | None) -> None:
    """The evidence follows it if there are `results`."""
    _paragraph(conclusion["headline"])
    if advice := conclusion["advice"]:
        _paragraph(f"{': '.join(filter(None, [advice['headline'], advice['defense']]))}. {advice['why']}")
    render.say()
    if standings := conclusion["standings"]:
        rows = [
            [
                one["defense"],
                one["verdict"] or "",
                *("-" if score is None else f"{score:.2f}" for score in one["scores"].values()),
                one["remark"],
            ]
            for one in standings
        ]
        render.table("Scores", ["defense", "verdict", *standings[0]["scores"], ""], rows)
        render.say(conclusion["defense"])
    for statement in conclusion["statements"]:
        _paragraph(statement["text"], "- ")
    for one in conclusion["findings"]:
        _paragraph(f"{one['where']}: " * bool(one["where"]) + f"{one['message']}. {one['remedy']}.", "! ")
    render.say()
    render.breakdowns(summary, conclusion["defense"] if results is None else None)
    _paragraph(" ".join([f"Audited: {conclusion['audited']}.", *conclusion["notes"], text.SCALE]))
    render.say("\nNot tested:")
    for line in conclusion["not_tested"]:
        _paragraph(line, "- ")
    for step in conclusion["next"]:
        render.say(f"\n{step['why']}:\n  {step['command']}" if step["command"] else f"\n{step['why']}.")
    if results is not None:
        render.say()
        said = [one["text"] for one in conclusion["statements"]] + [one["message"] for one in conclusion["findings"]]
        render.evidence(results, summary, " ".join(said + conclusion["not_tested"]))


def gate(summary: Sequence[Row]) -> None:
    """Why the exit status is 3. The undefended data counts for that too, though no conclusion is about it."""
    failed = [row for row in summary if row["role"] == "hide" and row["verdict"] != "none-found"]
    render.message(f"--max-leak is not met by {some(['{target} of {defense}'.format(**row) for row in failed], 3)}")


def _paragraph(words: str, mark: str = "") -> None:
    """Only a terminal gets it wrapped, so that a log can be searched."""
    width = min(WIDEST, shutil.get_terminal_size().columns) if sys.stdout.isatty() else sys.maxsize
    wrapper = textwrap.TextWrapper(width, mark, " " * len(mark), break_long_words=False, break_on_hyphens=False)
    render.say(wrapper.fill(words))
