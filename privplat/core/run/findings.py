"""Reasons to trust a row of the summary less. docs/method.md gives each one's remedy."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from privplat.core.data.cohort import Cohort
from privplat.core.data.labels import BINNED
from privplat.core.data.splits import Fold
from privplat.core.interface.data import Array
from privplat.core.plan.evaluation import Evaluation
from privplat.errors import some
from privplat.scoring.verdicts import FEW_SUBJECTS, Evidence
from privplat.storage import schema

FEW_IN_CLASS = 5
NOTICEABLE = 0.01


def of_attacks(record: schema.Evaluation, named: Sequence[str], problems: Sequence[str]) -> Iterator[str]:
    if failed := [attempt.attack for attempt in record.attempts if attempt.error is not None]:
        yield f"{some(failed)} did not finish, so the score may be too low"
    if unfit := [label for label in named if label in record.unfit and not record.unfit[label]]:
        yield f"{some(unfit)} does not fit this release, and did not run"
    elif not record.attempts:
        remedy = ": leave out --attack to measure it" if record.role == "hide" else ""
        yield "none of the chosen attacks fits this target and this release" + remedy
    by_reason = defaultdict(list)
    for label, reason in record.unfit.items():
        if reason:
            by_reason[reason].append(label)
    for reason, labels in by_reason.items():
        yield f"{some(labels, 3)} did not run: {reason}"
    if problems and record.role == "hide":
        yield f"an attacker may be missing: {some(problems, 2)}"


def of_ladder(record: schema.Evaluation, evidence: Evidence) -> Iterator[str]:
    backwards = [one.attack for one in record.attempts if one.high is not None and one.high < 0]
    if backwards and record.kind != "pixels" and record.role == "hide" and record.verdict != "leak":
        yield f"{some(backwards)} is reliably worse than chance, so another reading of its answers may leak"
    blind = {one.attack: one.control["name"] for one in record.attempts if one.control and one.control["low"] <= 0}
    if blind:
        yield f"{some(list(blind), 3)} is no better than the floor on {next(iter(blind.values()))}"
    naive, informed = ([one.values for one in evidence.attackers if one.knows == k] for k in ("naive", "informed"))
    if record.role == "hide" and naive and informed:
        gap = evidence.scorer.difference(naive, informed)
        if gap.low > NOTICEABLE:
            yield f"the best informed attacker is {gap.value:.3f} below the best naive one, so a stronger one may exist"


def of_release(
    record: schema.Evaluation, planned: Evaluation, cohort: Cohort, inspection: Mapping[str, Any]
) -> Iterator[str]:
    if inspection.get("constant"):
        yield "the release is constant: every victim gets the same one, as from a broken pipeline"
    if lost := record.failed_images:
        total = len(planned.victims.rows)
        yield f"the defense failed on {lost} of {total} victims' images, which are scored as released"
    if file := cohort.stored.get(planned.chain[0].label):
        yield from file.remarks
        if file.failures.any():
            included = file.failures[planned.victims.rows].any()
            yield (
                "the score includes the failed rows" if included else "the score is that of the rows that did not fail"
            )
        if record.verdict == "none-found" and not planned.kept:
            yield "nothing shows that the vectors belong to their names: --keep a label that they should tell"


def of_data(planned: Evaluation, cohort: Cohort) -> Iterator[str]:
    victims, target = planned.victims, planned.victims.target
    if victims.worth < FEW_SUBJECTS:
        yield f"too few subjects: the result rests on about {victims.worth:.0f}, so the interval is unreliable"
    if target.name not in cohort.labels:
        return
    if target.binned:
        ranges = ", ".join(target.classes)
        yield f"{BINNED}: {ranges}. A leak of finer differences would not show. If they are codes, see --kind"
    labels = cohort.labels[target.name]
    if unlabelled := int((labels < 0).sum()):
        yield f"{unlabelled} images have no label and sit out"
    sizes = {name: len(np.unique(cohort.subjects[labels == index])) for index, name in enumerate(target.classes)}
    if rare := [f"{name!r} ({size})" for name, size in sizes.items() if size < FEW_IN_CLASS]:
        yield f"few subjects have class {some(rare)}. All classes weigh the same, so the score may be too low"
    unseen = {int(c) for side in planned.sides for c in np.setdiff1d(labels[side.score], labels[side.learn])}
    if unseen:
        names = some([target.classes[index] for index in sorted(unseen)])
        yield f"in some fold the attacker had no example of class {names}, so the score may be too low"


def of_duplicates(planned: Evaluation, folds: Sequence[Fold], cohort: Cohort, pictures: Array) -> Iterator[str]:
    """`pictures` is equal for the copies of one picture."""
    twins: dict[int, int] = {}
    for fold, side in zip(folds, planned.sides, strict=True):
        others = np.setdiff1d(np.union1d(fold.fit, side.learn), side.score)
        twin = dict(zip(pictures[others].tolist(), others.tolist(), strict=True))
        twins |= {row: twin[pictures[row]] for row in side.score.tolist() if pictures[row] in twin}
    if twins:
        pairs = sorted({tuple(sorted(pair)) for pair in twins.items()})
        named = [f"{cohort.files[first]} = {cohort.files[second]}" for first, second in pairs]
        yield f"{len(twins)} victims' images have a duplicate in another role: {some(named, 2)}"
