"""Opens a store, brings its schema up to date, and writes to it."""

import math
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self, TypeVar

import sqlalchemy
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy.orm import Session

from privplat.errors import InputError, PrivplatError
from privplat.storage import schema
from privplat.storage.artifacts import Cache

DATABASE = "results.sqlite"
_LOCK_WAIT_SECONDS = 60

R = TypeVar("R", bound=schema.Base)


def store_path(given: str | Path | None) -> Path:
    return Path(os.path.expanduser(given or os.environ.get("PRIVPLAT_STORE") or ".privplat"))  # noqa: PTH111


def has_store(given: str | Path | None) -> bool:
    """False too while the first run is still making it."""
    database = store_path(given) / DATABASE
    return database.is_file() and database.stat().st_size > 0


class Store:
    """A folder with the database, which holds all results, and a cache that can be deleted."""

    def __init__(self, path: str | Path | None = None, create: bool = False, read_only: bool = False) -> None:
        self.path = store_path(path)
        self.cache = Cache(self.path / "cache")
        if create:
            self._create()
        elif not (self.path / DATABASE).is_file():
            raise InputError(f"there is no store in {self.path}")
        address = f"{(self.path / DATABASE).absolute().as_uri()}?mode={'ro' if read_only else 'rw'}"
        # The rollback journal, not WAL, which fails on network file systems. Transactions begin by hand, below.
        self._engine = sqlalchemy.create_engine(
            "sqlite://",
            creator=lambda: sqlite3.connect(address, _LOCK_WAIT_SECONDS, isolation_level=None, uri=True),
            poolclass=sqlalchemy.NullPool,
        )
        try:
            self._migrate(read_only)
        except PrivplatError as error:
            raise InputError(str(error)) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._engine.dispose()

    @contextmanager
    def session(self, write: bool = False) -> Iterator[Session]:
        """One transaction. A writer takes the lock at once: taking it later can fail without waiting."""
        try:
            with Session(self._engine, expire_on_commit=False) as session, session.begin():
                session.execute(sqlalchemy.text("BEGIN IMMEDIATE" if write else "BEGIN"))
                yield session
        except sqlalchemy.exc.DatabaseError as error:
            if getattr(error.orig, "sqlite_errorname", "") == "SQLITE_READONLY_ROLLBACK":
                raise PrivplatError(
                    f"a run was killed as it wrote to {self.path}. `privplat results` repairs it"
                ) from None
            raise PrivplatError(f"the store's database {self.path / DATABASE} cannot be used: {error.orig}") from None

    def start_run(self, study: dict[str, Any], device: str) -> int:
        with self.session(write=True) as session:
            session.add(run := schema.Run(started=_now(), heard=_now(), device=device, study=study))
        return run.id

    def update_run(self, run_id: int, ended: bool = False, **progress: Any) -> None:
        values = progress | {"heard": _now(), "finished": _now() if ended else None}
        with self.session(write=True) as session:
            session.execute(sqlalchemy.update(schema.Run).filter_by(id=run_id).values(values))

    def add_output(self, digest: str) -> None:
        with self.session(write=True) as session:
            session.merge(schema.Output(digest=digest))

    def has_output(self, digest: str) -> bool:
        with self.session() as session:
            return session.get(schema.Output, digest) is not None

    def log_step(self, step: schema.StepLog) -> None:
        with self.session(write=True) as session:
            session.add(step)

    def save(
        self, setting: schema.Setting, new: schema.Evaluation, conclude: Callable[[schema.Evaluation], None]
    ) -> list[str]:
        """Add a run's attempts to those already made on the same release, and conclude anew from all of them.

        So a later run cannot make a defense look more private. Returns flags for what earlier runs found beyond it.
        """
        with self.session(write=True) as session:
            session.merge(setting)
            stored = session.get(schema.Evaluation, new.key) or _copy(new)
            session.add(stored)
            for name in ("run_id", "target", "kept_alone", "artifacts"):
                setattr(stored, name, getattr(new, name))
            stored.commands = list(dict.fromkeys([*stored.commands, *new.commands]))
            stored.tolerance = min(stored.tolerance, new.tolerance)
            stored.unfit, stored.metrics = stored.unfit | new.unfit, stored.metrics | new.metrics
            for attempt in new.attempts:
                _merge(session, stored, attempt)
            conclude(stored)
            flags = _higher(_strongest_other_release(session, stored), stored, "another version of this release")
            stored.flags = [*stored.flags, *flags]
            return _higher(stored, new, "this release") + flags

    def _create(self) -> None:
        try:
            if not self.path.exists():
                self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
                (self.path / ".gitignore").write_text("*\n")
            # The store holds people's images and file names, so only its owner may read it.
            self.cache.root.mkdir(mode=0o700, exist_ok=True)
            if not (self.path / DATABASE).exists():
                (self.path / DATABASE).touch(mode=0o600)
        except OSError as error:
            raise InputError(f"cannot make a store in {self.path}: {error.strerror}") from None

    def _migrate(self, read_only: bool) -> None:
        config = migration_config()
        scripts = ScriptDirectory.from_config(config)
        with self.session() as session:
            revision = MigrationContext.configure(session.connection()).get_current_revision()
        if revision == scripts.get_current_head():
            return
        if revision is not None and revision not in {script.revision for script in scripts.walk_revisions()}:
            raise InputError(f"the store in {self.path} was written by a newer privplat. Upgrade to open it")
        if read_only:
            raise InputError(f"the store in {self.path} is of an older version. `privplat results` upgrades it")
        with self.session(write=True) as session:
            config.attributes["connection"] = session.connection()
            command.upgrade(config, "head")


def migration_config() -> Config:
    config = Config()
    config.set_main_option("script_location", "privplat.storage:migrations")
    return config


def _strongest_other_release(session: Session, evaluation: schema.Evaluation) -> schema.Evaluation | None:
    same = {name: getattr(evaluation, name) for name in ("setting_key", "defense", "tuned_for", "role")}
    others = session.scalars(sqlalchemy.select(schema.Evaluation).filter_by(**same))
    versions = [
        one for one in others if one is not evaluation and one.target.casefold() == evaluation.target.casefold()
    ]
    return max(versions, key=lambda one: one.score or 0, default=None)


def _higher(earlier: schema.Evaluation | None, now: schema.Evaluation, what: str) -> list[str]:
    if earlier is None or round(earlier.score or 0, 2) <= round(now.score or 0, 2):
        return []
    return [f"in an earlier run on {what}, {earlier.attack} scored higher: {earlier.score:.3f}"]


def _merge(session: Session, stored: schema.Evaluation, new: schema.Attempt) -> None:
    """What an attack once found in a release stands, even if it now fails or finds less."""
    attempts = {attempt.attack: attempt for attempt in stored.attempts}
    old = attempts.get(new.attack)
    if old is not None and old.error is None and new.error is not None:
        return
    if old is not None and (old.step_key != new.step_key or old.error is not None):
        earlier = f"{new.attack} (earlier version)"
        versions = [one for one in (attempts.get(earlier), old) if one is not None]
        best = max([new, *versions], key=lambda one: -math.inf if one.score is None else one.score)
        stored.attempts = [one for one in stored.attempts if one is best or one not in versions]
        session.flush()
        if best is not new:
            best.attack = earlier
            session.flush()
        old = None
    if old is None:
        stored.attempts.append(old := _copy(new))
    old.control = new.control or old.control
    metrics = {result.metric for result in new.results}
    old.results = [result for result in old.results if result.metric not in metrics]
    session.flush()
    old.results += [_copy(result) for result in new.results]


def _copy(row: R) -> R:
    """A row's columns without its children, so that the caller's objects never join a session."""
    return type(row)(**{column.key: getattr(row, column.key) for column in row.__table__.columns})


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
