"""Reads a store as rows of JSON values: the form that the command line prints and the Python API returns."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sqlalchemy import literal_column, select
from sqlalchemy.orm import selectinload

from privplat.errors import InputError
from privplat.scoring.findings import flags
from privplat.scoring.suite import age_findings
from privplat.storage import exposed, schema, seeds
from privplat.storage.store import Store, has_store

Row = dict[str, Any]

_SETTING = ("dataset", "fingerprint", "images", "subjects", "size", "split", "folds", "seed", "demo", "notes")
_SUMMARY = (
    "defense",
    "target",
    "role",
    "score",
    "low",
    "high",
    "attack",
    "verdict",
    "reason",
    "kind",
    "missing",
    "tolerance",
    "smallest_tolerance",
    "subjects_needed",
    "kept_alone",
    "growth",
    "detail",
    "masked",
    "groups",
    "failed_images",
    "chain",
    "suite",
)
_ATTACKER = (
    "attack",
    "knows",
    "subjects",
    "score",
    "low",
    "high",
    "error",
    "exposure",
    "control",
    "spec",
    "threat_model",
)
_NUMBERS = ("metric", "value", "low", "high", "floor")
_DETAILS = ("note", "table", "fold_values", "fold_floors", "device", "precision", "versions", "created", "seconds")


@dataclass
class Contents:
    results: list[Row] = field(default_factory=list)
    summary: list[Row] = field(default_factory=list)
    superseded: int = 0
    """How many evaluations a later one replaced, because the defense's code, weights or device changed."""


def read(path: str | Path | None, superseded: bool = False) -> Contents:
    """Everything in a store. One that does not exist yet is empty, and is not created."""
    contents = Contents()
    if not has_store(path):
        return contents
    query = (
        select(schema.Evaluation)
        .options(selectinload(schema.Evaluation.attempts).selectinload(schema.Attempt.results))
        .options(selectinload(schema.Evaluation.setting))
        .order_by(literal_column("evaluations.rowid"))
    )
    with Store(path) as store, store.session() as session:
        evaluations = session.scalars(query).all()
        current = current_keys(evaluations)
        contents.superseded = len(evaluations) - len(current)
        for evaluation in evaluations:
            if superseded or evaluation.key in current:
                mark = {"superseded": evaluation.key not in current} if superseded else {}
                contents.summary.append(summary_row(evaluation.setting, evaluation) | mark)
                contents.results += [row | mark for row in result_rows(evaluation.setting, evaluation)]
        contents.summary = seeds.summaries(contents.summary, [] if superseded else seeds.repeated(session))
    return contents


def per_image(path: str | Path | None, evaluation_key: str, attack: str, metric: str) -> dict[str, Any]:
    """The columns of a result's per-image values."""
    query = select(schema.Result).join(schema.Attempt).where(schema.Result.metric == metric)
    query = query.where(schema.Attempt.evaluation_key == evaluation_key, schema.Attempt.attack == attack)
    with Store(path) as store, store.session() as session:
        result = session.scalars(query).one_or_none()
        if result is None or result.values is None:
            raise InputError(f"the store in {store.path} has no per-image values for this result")
        evaluation = session.get_one(schema.Evaluation, evaluation_key)
        files, subjects = evaluation.setting.files, evaluation.setting.subject_names
        rows, folds, ok = evaluation.victims.T
        values = result.values
    columns: dict[str, Any] = {
        "file": [files[row] for row in rows],
        "subject": [subjects[row] if subjects else None for row in rows],
        "fold": folds + 1,
        "ok": ok.astype(bool),
    }
    return columns | ({"value": values} if values.ndim == 1 else {f"value_{n}": v for n, v in enumerate(values.T)})


def setting_row(setting: schema.Setting) -> Row:
    return _pick(setting, _SETTING) | {"setting": setting.key}


def summary_row(setting: schema.Setting, evaluation: schema.Evaluation) -> Row:
    attackers = [_pick(one, _ATTACKER) for one in evaluation.attempts]
    more = {"attackers": attackers, "exposed": exposed.named(setting, evaluation.exposed)}
    return _pick(evaluation, _SUMMARY) | flagged(evaluation) | more | _where(setting, evaluation)


def flagged(evaluation: Any) -> Row:
    """Its stored findings, and the one that only a later version can make."""
    findings = [*evaluation.findings, *age_findings(evaluation.suite)]
    partial = any(one["code"] == "stopped-at-leak" for one in findings)
    return {"findings": findings, "flags": flags(findings), "partial": partial}


def result_rows(setting: schema.Setting, evaluation: schema.Evaluation) -> list[Row]:
    where = _where(setting, evaluation)
    return [
        {"defense": evaluation.defense, "attack": attempt.attack, "target": evaluation.target}
        | _pick(result, _NUMBERS)
        | {"role": evaluation.role, "knows": attempt.knows, "attacker_subjects": attempt.subjects}
        | {"chain": evaluation.chain, "spec": attempt.spec}
        | where
        | {"parameters": {"defense": evaluation.parameters, "attack": attempt.parameters, "metric": result.parameters}}
        | _pick(result, _DETAILS)
        for attempt in evaluation.attempts
        for result in attempt.results
    ]


def current_keys(evaluations: Sequence[Any], preferred: Collection[str] = ()) -> set[str]:
    """The latest evaluation of each defense and target in each setting. A failure replaces no finished one."""
    ordered = sorted(evaluations, key=lambda one: (one.key in preferred, one.score is not None, one.run_id))
    return set({(e.setting_key, e.defense, e.tuned_for, e.target.casefold(), e.role): e.key for e in ordered}.values())


def _where(setting: schema.Setting, evaluation: schema.Evaluation) -> Row:
    return setting_row(setting) | _pick(evaluation, ("tuned_for", "gallery")) | {"evaluation": evaluation.key}


def _pick(record: object, names: Sequence[str]) -> Row:
    return {name: getattr(record, name) for name in names}
