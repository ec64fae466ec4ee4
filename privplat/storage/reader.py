"""Reads a store a view at a time, and never writes to it. Each query leaves out what its view does not show."""

import functools
import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import Select, String, cast, func, literal_column, select
from sqlalchemy.orm import Session

from privplat.errors import PrivplatError
from privplat.storage import comparison, exposed, queries, seeds
from privplat.storage.artifacts import Artifact
from privplat.storage.queries import Row
from privplat.storage.schema import Attempt, Evaluation, Result, Run, Setting, StepLog, Use
from privplat.storage.store import Store

_ATTACKER = ("id", "evaluation_key", "attack", "knows", "from_paper", "subjects", "score", "low", "high", "error")
_SHARED = ("spec", "threat_model")


class Reader:
    def __init__(self, path: str | Path | None) -> None:
        self._store = Store(path, read_only=True)
        self.path = self._store.path

    def settings(self) -> list[Row]:
        """Those that have results, the most recently run first.

        A study with several seeds also stands before its `members`, as a setting of its own.
        """
        query = _columns(Setting, "files", "subject_names").join(Evaluation).group_by(Setting.key)
        with self._store.session() as session:
            rows, studies = _dicts(session, query.order_by(func.max(Evaluation.run_id).desc())), seeds.repeated(session)
        for study in studies:
            if len(members := [row for row in rows if row["key"] in study]) > 1:
                rows.insert(min(map(rows.index, members)), joined_setting(members))
        return rows

    def files(self, settings: Iterable[str]) -> set[str]:
        with self._store.session() as session:
            return set().union(*session.scalars(select(Setting.files).where(Setting.key.in_(list(settings)))))

    def exposed(self, evaluation: str) -> Row | None:
        with self.record(evaluation) as record:
            return exposed.named(record.setting, record.exposed)

    def named_studies(self) -> dict[str, Row]:
        return self._latest("named")

    def tunings(self) -> dict[str, Row]:
        """Each has its `budget` and `goals`, and once it has ended its `choice`, or None if it saved nothing."""
        return self._latest("tuning")

    def _latest(self, name: str) -> dict[str, Row]:
        """For each setting, this part of the latest study that has it."""
        query = select(Setting.key, Run.study).join(Use, Use.key == Setting.key).join(Run).order_by(Run.id)
        with self._store.session() as session:
            return {key: study[name] for key, study in session.execute(query) if study.get(name)}

    def folder(self, run: int) -> Path | None:
        """Where its command was typed, if that was recorded."""
        with self._store.session() as session:
            folder = session.get_one(Run, run).study.get("folder")
        return Path(folder) if folder else None

    def evaluations(self, setting: str, preferred: Collection[str] = ()) -> list[Row]:
        """The current ones, each with its `attackers`. Those with the `preferred` keys count as current."""
        query = _columns(Evaluation, "victims", "curves", "artifacts", "grouping", "exposed").where(
            Evaluation.setting_key == setting
        )
        attempts = select(
            *(getattr(Attempt, name) for name in _ATTACKER), *(cast(getattr(Attempt, n), String) for n in _SHARED)
        )
        attempts, decoded = attempts.join(Evaluation), functools.cache(json.loads)  # Thousands share a few specs.
        with self._store.session() as session:
            rows = session.execute(query.order_by(literal_column("evaluations.rowid"))).all()
            attackers = defaultdict(list)
            for *attempt, spec, model in session.execute(
                attempts.where(Evaluation.setting_key == setting).order_by(Attempt.id)
            ):
                attackers[attempt[1]].append(
                    dict(
                        zip(_ATTACKER, attempt, strict=True), spec=decoded(spec), threat_model=decoded(model or "null")
                    )
                )
        current = queries.current_keys(rows, preferred)
        return [
            {**row._mapping, **queries.flagged(row), "attackers": attackers[row.key]}
            for row in rows
            if row.key in current
        ]

    def numbers(self, settings: list[str], metric: str) -> dict[int, Any]:
        """One metric's value and bounds, by the attacker's id."""
        query = select(Result.attempt_id, Result.value, Result.low, Result.high).join(Attempt).join(Evaluation)
        query = query.where(Evaluation.setting_key.in_(settings), Result.metric == metric, Result.value.is_not(None))
        with self._store.session() as session:
            return {row[0]: tuple(row[1:]) for row in session.execute(query)}

    def results(self, evaluation: str, metric: str | None = None) -> list[Row]:
        query = _columns(Result, "values").add_columns(Attempt.attack, Attempt.spec).join(Attempt)
        query = query if metric is None else query.where(Result.metric == metric)
        return self._rows(query.where(Attempt.evaluation_key == evaluation).order_by(Result.id))

    def leaks_of(self, defense: str) -> list[Row]:
        """The summaries of its hidden targets in every setting, superseded ones too."""
        query = select(Evaluation).filter_by(defense=defense, role="hide").where(Evaluation.score.is_not(None))
        with self._store.session() as session:
            return [queries.summary_row(one.setting, one) for one in session.scalars(query)]

    def differences(self, pairs: list[tuple[str, str]], each_attacker: bool = True) -> list[Row]:
        """Of pairs of evaluations, by their keys."""
        with self._store.session() as session:
            records = [(session.get_one(Evaluation, a), session.get_one(Evaluation, b)) for a, b in pairs]
            return [comparison.difference(*pair, each_attacker) for pair in records if comparison.comparable(*pair)]

    @contextmanager
    def record(self, evaluation: str) -> Iterator[Evaluation]:
        """The whole of one evaluation, with its per-image values."""
        with self._store.session() as session:
            yield session.get_one(Evaluation, evaluation)

    def artifact(self, key: str) -> Artifact | None:
        """None if it has been dropped from the cache."""
        try:
            return self._store.cache.read(key)
        except PrivplatError:
            return None

    def runs(self, most: int) -> list[Row]:
        """The latest first, each with its `failures`."""
        with self._store.session() as session:
            runs = _dicts(session, _columns(Run).order_by(Run.id.desc()).limit(most))
            failed = _columns(StepLog, "curves").where(StepLog.error.is_not(None))
            failures = _dicts(session, failed.where(StepLog.run_id.in_([run["id"] for run in runs])))
        return [run | {"failures": [one for one in failures if one["run_id"] == run["id"]]} for run in runs]

    def _rows(self, query: Select[Any]) -> list[Row]:
        with self._store.session() as session:
            return _dicts(session, query)


def joined_setting(members: Iterable[Row]) -> Row:
    members = sorted(members, key=lambda row: row["seed"])
    joint = seeds.as_setting({row["key"]: row["seed"] for row in members})
    return members[0] | {"key": joint["setting"], "repeats": joint["repeats"], "members": members}


def _columns(table: Any, *but: str) -> Select[Any]:
    return select(*(column for column in table.__table__.columns if column.name not in but))


def _dicts(session: Session, query: Select[Any]) -> list[Row]:
    return [dict(row) for row in session.execute(query).mappings()]
