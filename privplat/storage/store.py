"""Opens a store, brings its schema up to date, and writes to it."""

import errno
import json
import math
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path, PurePath
from typing import Any, Self, TypeVar
from urllib.parse import quote

import sqlalchemy
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy.dialects.sqlite import insert
from sqlalchemy.orm import Session

from privplat import text
from privplat.errors import InputError, PrivplatError, printable, unwritable
from privplat.scoring.findings import Finding, finding
from privplat.storage import schema
from privplat.storage.artifacts import Cache

DEFAULT_STORE = Path(".privplat")
DATABASE = "results.sqlite"
LOCK = "in-use.lock"
_LOCK_WAIT_SECONDS = 600
_FIRST_TABLES = {"alembic_version", "attempts", "evaluations", "outputs", "results", "runs", "settings", "steps"}

R = TypeVar("R", bound=schema.Base)


def store_path(given: str | Path | None) -> Path:
    return Path(os.path.expanduser(given or os.environ.get("PRIVPLAT_STORE") or DEFAULT_STORE))  # noqa: PTH111


def cache_of(given: str | Path | None) -> Cache:
    return Cache(store_path(given) / "cache")


def has_store(given: str | Path | None) -> bool:
    """False too while the first run is still making it."""
    database = store_path(given) / DATABASE
    return database.is_file() and database.stat().st_size > 0


class Store:
    """A folder with the database, which holds all results, and a cache that can be deleted."""

    def __init__(self, path: str | Path | None = None, create: bool = False, read_only: bool = False) -> None:
        """Even a reader repairs what a kill interrupted, and upgrades an older store."""
        self.path = store_path(path)
        self.cache = cache_of(path)
        self._database, self._read_only = self.path / DATABASE, False
        if create:
            self._create()
        elif not has_store(path):
            raise InputError(f"there is no store in {self.path}")
        self._engine = sqlalchemy.create_engine(
            "sqlite://",
            creator=self._connect,
            poolclass=sqlalchemy.NullPool,
            json_serializer=lambda value: json.dumps(printable(value)),
        )
        try:
            self._migrate()
        except PrivplatError as error:
            raise InputError(str(error)) from None
        self._read_only = read_only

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
            if getattr(error.orig, "sqlite_errorname", "") == "SQLITE_FULL":
                raise unwritable(self.path, OSError(errno.ENOSPC, "full")) from None
            raise PrivplatError(f"the store's database {self.path / DATABASE} cannot be used: {error.orig}") from None

    @contextmanager
    def in_use(self, alone: bool = False) -> Iterator[None]:
        """Runs share the store, and deleting needs it alone. The system frees the lock of a killed process."""
        with ExitStack() as stack:
            try:
                if not (self.path / LOCK).exists():
                    (self.path / LOCK).touch(mode=0o600)
                if (self.path / LOCK).stat().st_size:  # Ours is always empty.
                    raise _not_ours(self.path / LOCK)
                lock = _open(self.path / LOCK, 1 if alone else _LOCK_WAIT_SECONDS)
                stack.callback(lock.close)
                lock.execute("PRAGMA journal_mode = OFF")
                lock.execute("BEGIN EXCLUSIVE" if alone else "BEGIN")
                lock.execute("SELECT * FROM sqlite_master").fetchall()
            except OSError as error:
                raise unwritable(self.path, error) from None
            except sqlite3.Error as error:
                busy = error.sqlite_errorname == "SQLITE_BUSY"
                reason = "another command is using it. Try again when that has ended" if busy else error
                raise PrivplatError(f"the store in {self.path} cannot be changed: {reason}") from None
            yield

    def start_run(self, study: dict[str, Any], device: str, setting: schema.Setting) -> int:
        with self.session(write=True) as session:
            session.add(run := schema.Run(started=_now(), heard=_now(), device=device, study=study))
            if session.get(schema.Setting, setting.key) is None:
                session.merge(setting)
            session.flush()
            _use(session, run.id, [setting.key])
        return run.id

    def use(self, run_id: int, keys: Iterable[str]) -> None:
        """Note a run's steps before any is computed, so that even a killed run can be deleted with all that it made."""
        with self.session(write=True) as session:
            _use(session, run_id, keys)

    def update_run(
        self, run_id: int, steps: Iterable[schema.StepLog] = (), ended: bool = False, **progress: Any
    ) -> None:
        values = progress | {"heard": _now(), "finished": _now() if ended else None}
        with self.session(write=True) as session:
            session.add_all(steps)
            session.execute(sqlalchemy.update(schema.Run).filter_by(id=run_id).values(values))

    def annotate(self, run_id: int, **values: Any) -> None:
        """Add to what is recorded of a run's study."""
        with self.session(write=True) as session:
            run = session.get_one(schema.Run, run_id)
            run.study = run.study | values

    def shrink(self) -> None:
        """Rewrite the database without what was deleted, which frees its space and leaves no trace of it."""
        with closing(self._connect()) as connection, suppress(sqlite3.OperationalError):  # Deleting zeroed it already.
            connection.execute("VACUUM")

    def add_output(self, digest: str) -> None:
        with self.session(write=True) as session:
            session.merge(schema.Output(digest=digest))

    def has_output(self, digest: str) -> bool:
        with self.session() as session:
            return session.get(schema.Output, digest) is not None

    def save(
        self, setting: schema.Setting, new: schema.Evaluation, conclude: Callable[[schema.Evaluation], None]
    ) -> list[Finding]:
        """Add a run's attempts to those already made on the same release, and conclude anew from all of them.

        So a later run cannot make a defense look more private. Returns what earlier runs found beyond it.
        """
        with self.session(write=True) as session:
            session.merge(setting)
            _use(session, new.run_id, [new.key])
            stored = session.get(schema.Evaluation, new.key) or _copy(new)
            session.add(stored)
            for name in ("run_id", "target", "kept_alone", "artifacts", "suite", "exposed"):
                setattr(stored, name, getattr(new, name))
            stored.growth = _higher_curves(stored.growth or {}, new.growth or {}) or None
            stored.grouping = (stored.grouping or {}) | (new.grouping or {}) or None
            stored.masked = max(filter(None, [new.masked, stored.masked]), key=lambda one: one["score"], default=None)
            stored.commands = list(dict.fromkeys([*stored.commands, *new.commands]))
            stored.tolerance = min(stored.tolerance, new.tolerance)
            stored.unfit, stored.metrics = stored.unfit | new.unfit, stored.metrics | new.metrics
            # An attack that once failed, and is now known not to fit, is no longer waited for.
            stored.attempts = [one for one in stored.attempts if one.error is None or one.attack not in new.unfit]
            for attempt in new.attempts:
                _merge(session, stored, attempt)
            conclude(stored)
            higher = _higher(_strongest_other_release(session, stored), stored, "another version of this release")
            stored.findings = [*stored.findings, *higher]
            return _higher(stored, new, "this release") + higher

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

    def _connect(self) -> sqlite3.Connection:
        connection = _open(self._database, _LOCK_WAIT_SECONDS)
        connection.execute(f"PRAGMA query_only = {self._read_only}")
        connection.execute("PRAGMA secure_delete = ON")
        return connection

    def _migrate(self) -> None:
        config = migration_config()
        scripts = ScriptDirectory.from_config(config)
        with self.session() as session:
            tables = set(sqlalchemy.inspect(session.connection()).get_table_names())
            if session.scalar(sqlalchemy.text("PRAGMA page_count")) and not tables >= _FIRST_TABLES:
                raise _not_ours(self._database)
            revision = MigrationContext.configure(session.connection()).get_current_revision()
        if revision == scripts.get_current_head():
            return
        if revision is not None and revision not in {script.revision for script in scripts.walk_revisions()}:
            raise InputError(f"the store in {self.path} was written by a newer privplat. Upgrade to open it")
        if not (os.access(self._database, os.W_OK) and os.access(self.path, os.W_OK)):
            self._copy = tempfile.TemporaryDirectory()  # An archived store opens too, through an upgraded copy.
            self._database = Path(shutil.copyfile(self._database, Path(self._copy.name, DATABASE)))
        with self.session(write=True) as session:
            config.attributes["connection"] = session.connection()
            command.upgrade(config, "head")


def sqlite_uri(file: PurePath) -> str:
    """Slashes are escaped too: SQLite refuses the host that `as_uri` makes of a network path's server."""
    return f"file:{quote(os.fsencode(file), safe='')}?mode=rw"


def _open(file: Path, wait_seconds: float) -> sqlite3.Connection:
    # The rollback journal, not WAL, which fails on network file systems. Transactions begin by hand.
    return sqlite3.connect(sqlite_uri(file.absolute()), wait_seconds, isolation_level=None, uri=True)


def _not_ours(file: Path) -> InputError:
    return InputError(f"privplat did not write {file}, and leaves it as it is. Give --store a folder of its own")


def _use(session: Session, run_id: int, keys: Iterable[str]) -> None:
    if rows := [{"run_id": run_id, "key": key} for key in keys]:
        session.execute(insert(schema.Use).on_conflict_do_nothing(), rows)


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


def _higher(earlier: schema.Evaluation | None, now: schema.Evaluation, what: str) -> list[Finding]:
    if earlier is None or round(earlier.score or 0, 2) <= round(now.score or 0, 2):
        return []
    strongest = next(one for one in earlier.attempts if one.attack == earlier.attack)
    message = f"in an earlier run on {what}, {earlier.attack} scored higher: {earlier.score:.3f}"
    return [finding("earlier-higher", message) | {"attack": text.label_of(strongest.spec)}]


def _higher_curves(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """The growth of a weaker attacker must not replace that of a stronger one."""
    return new | {
        name: curve for name, curve in old.items() if name not in new or curve[-1]["score"] > new[name][-1]["score"]
    }


def _merge(session: Session, stored: schema.Evaluation, new: schema.Attempt) -> None:
    """What an attack once found in a release stands, even if it now fails or finds less."""
    attempts = {attempt.attack: attempt for attempt in stored.attempts}
    old = attempts.get(new.attack)
    if old is not None and old.error is None and new.error is not None:
        return
    if old is not None and ((old.step_key, old.score) != (new.step_key, new.score) or old.error is not None):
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
