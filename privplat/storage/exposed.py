"""The subjects and files that lose most, so that they can be withheld."""

from collections import defaultdict
from typing import Any

import numpy as np

from privplat.scoring.statistics import Array
from privplat.scoring.verdicts import Evidence
from privplat.storage import schema
from privplat.targets import KINDS

MOST = 20
"""Beside those whose copy is, or holds, the original."""
_OPEN = "its copy shows the original"


def losses(record: schema.Evaluation, values: Array) -> tuple[Array, list[str]]:
    """For each victim, with a remark. Each fold's attacker has its own scale. NaN is for an image that is no probe."""
    loss, remarks, folds = np.zeros(len(values)), np.empty(len(values), object), record.victims[:, 1]
    for fold in np.unique(folds):
        loss[folds == fold], remarks[folds == fold] = KINDS[record.kind].losses(
            values[folds == fold], record.classes, record.target
        )
    return loss, remarks.tolist()


def ranked(record: schema.Evaluation, evidence: Evidence) -> dict[str, Any] | None:
    """By the dataset's rows. Where no leak is shown, the first would only be the attacker's luckiest guesses."""
    laid_open, attacker = (record.exposed or {}).get("open", []), None
    if (record.low or 0) > 0:
        attacker = next(one for one in evidence.attackers if one.name == record.attack)
    if record.verdict != "leak" and any(one["code"] == "minority-exposed" for one in record.findings):
        attacker = evidence.sharpest(record.tolerance)[0]
    if record.role != "hide" or not (attacker or laid_open):
        return None
    found: dict[str, Any] = {"open": laid_open, "attack": attacker and attacker.name, "files": [], "subjects": []}
    if attacker:
        loss, remarks = losses(record, attacker.values)
        places, rows = np.flatnonzero(~np.isnan(loss)), record.victims[:, 0].tolist()
        places = places[np.argsort(-loss[places], kind="stable")]
        _, first, person = np.unique(evidence.scorer.subjects[places], return_index=True, return_inverse=True)
        means = np.bincount(person, loss[places]) / np.bincount(person)
        worst = places[first[np.lexsort([first, -means])]]
        found["files"], found["subjects"] = ([[rows[n], remarks[n]] for n in part[:MOST]] for part in (places, worst))
    return found


def named(setting: schema.Setting, exposed: dict[str, Any] | None) -> dict[str, Any] | None:
    """With names. A subject has all of its files, and the remark on its worst."""
    if not exposed or "files" not in exposed:
        return None
    files, people = setting.files, setting.subject_names
    rows, subjects = (
        dict.fromkeys(exposed["open"], _OPEN) | {row: text for row, text in exposed[part] if row not in exposed["open"]}
        for part in ("files", "subjects")
    )
    remarks: dict[str, str] = {}
    for row, text in subjects.items() if people else ():
        remarks.setdefault((people or files)[row], text)
    owned = defaultdict(list)
    for name, person in zip(files, people or (), strict=False):
        if person in remarks:
            owned[person].append(name)
    return {
        "attack": exposed["attack"],
        "subjects": [{"subject": person, "files": owned[person], "remark": text} for person, text in remarks.items()],
        "files": [
            {"file": files[row], "subject": people and people[row], "remark": text} for row, text in rows.items()
        ],
    }
