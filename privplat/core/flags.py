"""Reasons to trust a row of the summary less. docs/method.md gives each one's remedy."""

from collections.abc import Iterator, Sequence

import numpy as np

from privplat.core.cohort import Cohort
from privplat.core.data import Target
from privplat.core.plan import Cell, Evaluation
from privplat.errors import some
from privplat.storage import schema

FEW_SUBJECTS = 30
FEW_IN_CLASS = 5


def of_attacks(
    record: schema.Evaluation, target: Target, skipped: Sequence[Cell], problems: Sequence[str]
) -> Iterator[str]:
    if failed := [attempt.attack for attempt in record.attempts if attempt.error is not None]:
        yield f"{some(failed)} did not finish, so the score may be too low"
    if unfit := [cell.attack.label for cell in skipped if cell.named]:
        yield f"{some(unfit)} does not fit this release, and did not run"
    elif not record.attempts:
        yield "none of the chosen attacks fits this target and this release"
    if problems and record.role == "hide":
        yield f"an attacker may be missing: {some(problems, 2)}"
    backwards = [one.attack for one in record.attempts if one.high is not None and one.high < 0]
    if backwards and target.kind != "pixels" and record.verdict != "leak":
        yield f"{some(backwards)} is reliably worse than chance, so another reading of its answers may leak"


def of_data(record: schema.Evaluation, planned: Evaluation, cohort: Cohort) -> Iterator[str]:
    victims, target = planned.victims, planned.victims.target
    if victims.worth < FEW_SUBJECTS:
        yield f"the result rests on about {victims.worth:.0f} subjects, so the interval is unreliable"
    if lost := record.failed_images:
        yield f"the defense failed on {lost} of {len(victims.rows)} victims' images, which are scored as released"
    if target.kind != "label":
        return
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
