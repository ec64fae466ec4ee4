"""The tables. A change here needs a migration: what users stored must open in every later version."""

import io
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import JSON, Dialect, Double, ForeignKey, LargeBinary, MetaData, String, TypeDecorator, UniqueConstraint
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from privplat.errors import printable
from privplat.scoring.findings import Finding

Curves = list[dict[str, Any]]
"""For each step that trained: its label as `step`, its `fold`, and its `curves` by name."""


class ArrayBlob(TypeDecorator[NDArray[Any]]):
    """An array in .npy form."""

    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: NDArray[Any] | None, dialect: Dialect) -> bytes | None:
        if value is None:
            return None
        buffer = io.BytesIO()
        np.save(buffer, value, allow_pickle=False)
        return buffer.getvalue()

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> NDArray[Any] | None:
        return None if value is None else np.load(io.BytesIO(value), allow_pickle=False)

    def compare_values(self, x: Any, y: Any) -> bool:
        return x is y


class Printable(TypeDecorator[str]):
    """SQLite takes only UTF-8, which a path need not be."""

    impl = String
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return printable(value)


class Base(DeclarativeBase):
    type_annotation_map: ClassVar[dict[Any, Any]] = {str: Printable, float: Double}
    # SQLite can alter a constraint only if it has a name.
    metadata: ClassVar[MetaData] = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_name)s",
            "ix": "ix_%(table_name)s_%(column_0_name)s",
        }
    )


class Setting(Base):
    """Data, size, split and seed. Only results of one setting are comparable."""

    __tablename__ = "settings"

    key: Mapped[str] = mapped_column(primary_key=True)
    dataset: Mapped[str]
    fingerprint: Mapped[str]
    size: Mapped[int]
    split: Mapped[str]
    folds: Mapped[int]
    seed: Mapped[int]
    images: Mapped[int]
    subjects: Mapped[int | None]
    demo: Mapped[bool]
    notes: Mapped[list[str]] = mapped_column(JSON)
    files: Mapped[list[str]] = mapped_column(JSON, deferred=True)
    subject_names: Mapped[list[str] | None] = mapped_column(JSON(none_as_null=True), deferred=True)


class Run(Base):
    __tablename__ = "runs"

    id: Mapped[int] = mapped_column(primary_key=True)
    started: Mapped[str]
    finished: Mapped[str | None]
    device: Mapped[str]
    study: Mapped[dict[str, Any]] = mapped_column(JSON)
    heard: Mapped[str]
    """When it last wrote. One that was killed never gets `finished`."""
    stopped: Mapped[str | None]
    planned: Mapped[int] = mapped_column(default=0)
    done: Mapped[int] = mapped_column(default=0)
    step: Mapped[str] = mapped_column(default="")


class Use(Base):
    """The key of a setting, an evaluation or a step that a run had a part in. What no run uses can be deleted."""

    __tablename__ = "uses"
    __table_args__ = ({"sqlite_with_rowid": False},)

    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"), primary_key=True)
    key: Mapped[str] = mapped_column(primary_key=True)


class Output(Base):
    """The SHA-256 of a photo that `protect` perturbed. A mark in the file itself would give it away."""

    __tablename__ = "outputs"

    digest: Mapped[str] = mapped_column(primary_key=True)


class StepLog(Base):
    """A step that a run computed, or that failed."""

    __tablename__ = "steps"

    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"), primary_key=True)
    key: Mapped[str] = mapped_column(primary_key=True)
    label: Mapped[str]
    seconds: Mapped[float]
    error: Mapped[str | None]
    trace: Mapped[str | None]
    curves: Mapped[dict[str, list[float]]] = mapped_column(JSON)


class Evaluation(Base):
    """One target of one defense's release, judged by the strongest of all attacks ever run on that release."""

    __tablename__ = "evaluations"

    key: Mapped[str] = mapped_column(primary_key=True)
    setting_key: Mapped[str] = mapped_column(ForeignKey("settings.key"), index=True)
    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"))
    defense: Mapped[str]
    chain: Mapped[list[dict[str, Any]]] = mapped_column(JSON, server_default="[]")
    """The spec of each link. `defense` is their label."""
    suite: Mapped[dict[str, Any] | None] = mapped_column(JSON)
    """The name and version of the suite that its verdict waited for."""
    tuned_for: Mapped[str | None]
    parameters: Mapped[list[dict[str, Any]]] = mapped_column(JSON)
    target: Mapped[str]
    kind: Mapped[str]
    role: Mapped[str]
    classes: Mapped[list[str]] = mapped_column(JSON)
    attack: Mapped[str | None]
    score: Mapped[float | None]
    low: Mapped[float | None]
    high: Mapped[float | None]
    tolerance: Mapped[float]
    verdict: Mapped[str | None]
    reason: Mapped[str | None]
    findings: Mapped[list[Finding]] = mapped_column(JSON)
    worth: Mapped[float]
    """The effective number of subjects."""
    smallest_tolerance: Mapped[float]
    subjects_needed: Mapped[int | None]
    kept_alone: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    growth: Mapped[dict[str, list[dict[str, Any]]] | None] = mapped_column(JSON(none_as_null=True))
    """The score at each `count` of `photos` of a person, and of `subjects` that the attacker learned from."""
    detail: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    masked: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    """The score of the same photos with their faces painted over."""
    exposed: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    """Dataset rows: those that lie `open`, and the worst `files` and those of the worst `subjects`, with remarks."""
    grouping: Mapped[dict[str, list[str]] | None] = mapped_column(JSON(none_as_null=True), deferred=True)
    """For each column that it is broken down by, every victim's group."""
    groups: Mapped[list[dict[str, Any]] | None] = mapped_column(JSON(none_as_null=True))
    unfit: Mapped[dict[str, str | None]] = mapped_column(JSON)
    """The attacks that turned out not to fit this release, each with its reason if it gave one."""
    missing: Mapped[list[str]] = mapped_column(JSON)
    """The attacks of the suite that fit this release, and have no result."""
    metrics: Mapped[dict[str, dict[str, Any]]] = mapped_column(JSON)
    """For each that gives a number: its `floor`, and whether `lower_is_better` for an attacker."""
    release: Mapped[str]
    commands: Mapped[list[str | None]] = mapped_column(JSON)
    """Of every run that added to it. None stands for one that no command can repeat."""
    failed_images: Mapped[int]
    gallery: Mapped[int | None]
    victims: Mapped[NDArray[Any]] = mapped_column(ArrayBlob, deferred=True)
    """[N, 3]: for each per-image value, its dataset row, its fold, and 0 if the defense failed on that image."""
    artifacts: Mapped[dict[str, Any]] = mapped_column(JSON, deferred=True)
    """The cache's keys of the `originals`, and of each fold's `releases`."""
    curves: Mapped[Curves] = mapped_column(JSON, deferred=True)

    setting: Mapped[Setting] = relationship()
    attempts: Mapped[list["Attempt"]] = relationship(cascade="all, delete-orphan", order_by="Attempt.id")


class Attempt(Base):
    """One attack on an evaluation: its own score, which can be negative, or its error."""

    __tablename__ = "attempts"
    __table_args__ = (UniqueConstraint("evaluation_key", "attack"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    evaluation_key: Mapped[str] = mapped_column(ForeignKey("evaluations.key"))
    attack: Mapped[str]
    spec: Mapped[dict[str, Any]] = mapped_column(JSON, server_default="{}")
    knows: Mapped[str]
    threat_model: Mapped[dict[str, Any] | None] = mapped_column(JSON)
    parameters: Mapped[dict[str, Any]] = mapped_column(JSON)
    step_key: Mapped[str]
    from_paper: Mapped[bool]
    subjects: Mapped[int]
    error: Mapped[str | None]
    score: Mapped[float | None]
    low: Mapped[float | None]
    high: Mapped[float | None]
    exposure: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    control: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    values: Mapped[NDArray[Any] | None] = mapped_column(ArrayBlob, deferred=True)
    guesses: Mapped[list[str]] = mapped_column(JSON, deferred=True)
    """The cache's key of each fold's."""
    curves: Mapped[Curves] = mapped_column(JSON, deferred=True)

    results: Mapped[list["Result"]] = relationship(cascade="all, delete-orphan", order_by="Result.id")


class Result(Base):
    """One metric of an attempt: a number with its interval and floor, or a table."""

    __tablename__ = "results"
    __table_args__ = (UniqueConstraint("attempt_id", "metric"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    attempt_id: Mapped[int] = mapped_column(ForeignKey("attempts.id"))
    metric: Mapped[str]
    parameters: Mapped[dict[str, Any]] = mapped_column(JSON)
    value: Mapped[float | None]
    low: Mapped[float | None]
    high: Mapped[float | None]
    floor: Mapped[float | None]
    fold_values: Mapped[list[float | None] | None] = mapped_column(JSON(none_as_null=True))
    fold_floors: Mapped[list[float | None] | None] = mapped_column(JSON(none_as_null=True))
    note: Mapped[str | None]
    table: Mapped[Any | None] = mapped_column(JSON(none_as_null=True))
    device: Mapped[str]
    precision: Mapped[str]
    versions: Mapped[dict[str, str]] = mapped_column(JSON)
    created: Mapped[str]
    seconds: Mapped[float]
    step_key: Mapped[str]
    values: Mapped[NDArray[Any] | None] = mapped_column(ArrayBlob, deferred=True)
