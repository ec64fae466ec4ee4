"""Looks over an evaluation for reasons to trust it less."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from privplat.core.data.cohort import Cohort
from privplat.core.data.splits import Fold
from privplat.core.data.stored.vectors import VectorContents
from privplat.core.interface.classes import Attack
from privplat.core.interface.sources import Array
from privplat.core.plan.evaluation import Evaluation
from privplat.core.steps.views import enlarged
from privplat.errors import some
from privplat.scoring.findings import Finding, finding
from privplat.scoring.scores import NOTICEABLE
from privplat.scoring.verdicts import FEW_SUBJECTS, Evidence
from privplat.storage import schema


def without_weights(record: schema.Evaluation, planned: Evaluation) -> set[str]:
    """The face recognisers that could not be downloaded. A verdict waits for one recogniser, and not for each."""
    return {one.label for one in _recognisers(planned) if record.unfit.get(one.label)}


def of_attacks(record: schema.Evaluation, named: Sequence[str], problems: Sequence[str]) -> Iterator[Finding]:
    if failed := [attempt.attack for attempt in record.attempts if attempt.error is not None]:
        yield finding("attack-failed", f"{some(failed)} did not finish, so the score may be too low")
    if unfit := [label for label in named if label in record.unfit and not record.unfit[label]]:
        yield finding("attack-unfit", f"{some(unfit)} does not fit this release, and did not run")
    elif not record.attempts:
        advice = ": leave out --attack to measure it" if record.role == "hide" else ""
        yield finding("attack-unfit", f"none of the chosen attacks fits this target and this release{advice}")
    by_reason = defaultdict(list)
    for label, reason in record.unfit.items():
        if reason and all(one.attack != label for one in record.attempts):  # Another run may have had what it lacked.
            by_reason[reason].append(label)
    for reason, labels in by_reason.items():
        yield finding("attack-lacked-input", f"{some(labels, 1)} did not run: {reason}")
    if problems and record.role == "hide":
        yield finding("plugin-broken", f"an attacker may be missing: {some(problems, 2)}")


def of_scores(record: schema.Evaluation, evidence: Evidence) -> Iterator[Finding]:
    wrong = some([one.attack for one in record.attempts if one.high is not None and one.high < 0])
    if wrong and evidence.scorer.score.reversible and record.role == "hide" and record.verdict != "leak":
        message = f"{wrong} is reliably worse than chance, so another reading of its answers may leak"
        yield finding("worse-than-chance", message)
    blind = {one.attack: one.control["name"] for one in record.attempts if one.control and one.control["low"] <= 0}
    if blind:
        message = f"{some(list(blind), 3)} is no better than the floor on {next(iter(blind.values()))}"
        yield finding("attacker-silent", message)
    naive, informed = ([one.values for one in evidence.attackers if one.knows == k] for k in ("naive", "informed"))
    if record.role == "hide" and naive and informed:
        gap = evidence.scorer.difference(naive, informed)
        if gap.low > NOTICEABLE:
            message = (
                f"the best informed attacker is {gap.value:.3f} below the best naive one, so a stronger one may exist"
            )
            yield finding("informed-below-naive", message)


def of_release(record: schema.Evaluation, planned: Evaluation, inspection: Mapping[str, Any]) -> Iterator[Finding]:
    yield from _of_faces(record, planned)
    compared = planned.comparison and not planned.chain.defenses  # At their own size, which is surer.
    if inspection.get("constant"):
        message = "the release is constant: every victim gets the same one, as from a broken pipeline"
        yield finding("constant-release", message)
    if lost := record.failed_images:
        message = (
            f"the defense failed on {lost} of {len(planned.victims.rows)} victims' images, which are scored as released"
        )
        yield finding("defense-failed", message)
    if record.role == "hide" and not inspection:
        yield finding("check-failed", "the release could not be inspected")
    elif record.role == "hide" and inspection["unchanged"] and not (planned.kind.releases_members or compared):
        yield finding("released-unchanged", f"{inspection['unchanged']} victims' images are released unchanged")


def _of_faces(record: schema.Evaluation, planned: Evaluation) -> Iterator[Finding]:
    """Recognisers that were only left out by --attack are for `partial-suite` to name."""
    known = {(one.name, one.variant) for one in _recognisers(planned) if not one.relays}
    ran = any(one.error is None and (one.spec["name"], one.spec["variant"]) in known for one in record.attempts)
    if record.role == "hide" and planned.victims.target.faces and without_weights(record, planned) and not ran:
        message = "these are faces, but no face recogniser attacked them, since no weights could be downloaded"
        yield finding("no-face-recogniser", message)


def _recognisers(planned: Evaluation) -> list[Attack]:
    attacks = [*planned.owed, *(one.plugin for one in planned.attacks)]
    return [one for one in attacks if getattr(one, "recognises_faces", False)]


def of_data(planned: Evaluation, cohort: Cohort, targets_named: bool) -> Iterator[Finding]:
    target, count = planned.victims.target, planned.victims.effective_subjects
    yield from cohort.findings
    if count < FEW_SUBJECTS:
        message = f"too few subjects: the result rests on about {count:.0f}, so the interval is unreliable"
        yield finding("few-subjects", message)
    yield from (finding(*one) for one in planned.kind.cautions(target, planned.splits, cohort).items())
    # Stored vectors, and an encoder with a size of its own, do not depend on the study's. What is rebuilt does.
    own_size = planned.chain.size and planned.defended[0].images.function is not enlarged
    sized = planned.kind.guesses_images or not (isinstance(planned.file, VectorContents) or own_size)
    if planned.role == "hide" and sized and cohort.size < cohort.own_size:
        message = f"audited at {cohort.size} px, but the images have up to {cohort.own_size} px, and may leak more"
        yield finding("reduced-size", message)
    if planned.role == "hide" and cohort.images is None and not targets_named:
        yield finding("no-images", "no image was found, so pixels are not audited")
    if cohort.draws(target) and (planned.chain.made_elsewhere or not planned.defended[0].learns()):
        yield finding("members-unknown", "the defense was not trained here alone")


def of_duplicates(planned: Evaluation, folds: Sequence[Fold], cohort: Cohort, pictures: Array) -> Iterator[Finding]:
    """`pictures` is equal for the copies of one picture."""
    twins: dict[int, int] = {}
    for fold, split in zip(folds, planned.splits, strict=True):
        others = np.setdiff1d(np.union1d(fold.fit, split.learn), split.score)
        twin = dict(zip(pictures[others].tolist(), others.tolist(), strict=True))
        twins |= {row: twin[pictures[row]] for row in split.score.tolist() if pictures[row] in twin}
    if twins:
        pairs = sorted({tuple(sorted(pair)) for pair in twins.items()})
        named = [f"{cohort.files[first]} = {cohort.files[second]}" for first, second in pairs]
        yield finding("duplicates", f"{len(twins)} victims' images have a duplicate in another role: {some(named, 2)}")
