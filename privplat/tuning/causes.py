"""Says why no defense was shown to hold the budget."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from privplat.core.plan.evaluation import Evaluation
from privplat.errors import some
from privplat.scoring.verdicts import FEW_SUBJECTS, subjects_to_settle
from privplat.tuning.trials import MARGIN, Trial


def too_few(reserved: Sequence[Evaluation], subjects: int, budget: float) -> dict[str, str] | None:
    """Whether even a release that leaks nothing could not be shown to hold it."""
    for planned in reserved:
        worth, smallest = planned.victims.effective_subjects, planned.scorer.smallest_tolerance
        if smallest >= budget or worth < FEW_SUBJECTS:
            needed = subjects_to_settle(subjects, 2 * MARGIN * smallest, budget)
            more = (
                f". About {max(needed, round(subjects * FEW_SUBJECTS / worth)):,} subjects in all would do"
                if needed
                else ""
            )
            message = (
                f"the {worth:.0f} reserved subjects are too few: they cannot show that {planned.victims.target.name}"
            )
            return {"code": "few-subjects", "message": f"{message} scores below {max(smallest, budget):.3g}{more}"}
    return None


def of_search(best: Trial | None, budget: float) -> Iterator[dict[str, str]]:
    if best is None:
        yield {"code": "nothing-useful", "message": "nothing that was tried keeps every kept target above its floor"}
        return
    yield from ({"code": "finding", "message": message} for message in best.obstacles)
    yield from of_rows([row for row in best.rows if row["role"] == "hide"], budget)


def of_rows(rows: Sequence[Mapping[str, Any]], budget: float) -> Iterator[dict[str, str]]:
    """Of the hidden targets' summaries."""
    for row in (row for row in rows if row["verdict"] != "none-found"):
        target, alone = row["target"], row["kept_alone"]
        if alone and alone["score"] > budget:
            message = (
                f"the kept labels alone ({some(alone['labels'])}) tell {target} with a score of {alone['score']:.3f}"
            )
            yield {"code": "kept-labels", "message": f"{message}, which is above the budget. Keep less, or allow more"}
        elif row["score"] is not None and row["score"] >= budget:
            yield {"code": "over-budget", "message": f"{row['attack']} still reads {target} at {row['score']:.3f}"}
        elif row["high"] is not None and row["high"] >= budget:
            more = f". About {row['subjects_needed']:,} would settle that" if row["subjects_needed"] else ""
            message = f"{target} scores {row['score']:.3f}, but the subjects are too few to show it below {budget:g}"
            yield {"code": "few-subjects", "message": message + more}
