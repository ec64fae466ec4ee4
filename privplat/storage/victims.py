"""Counts how often the reserved victims have been used. Each look at them makes the next result a little too good."""

from collections.abc import Collection

from sqlalchemy import select
from sqlalchemy.orm import Session

from privplat.storage.schema import Evaluation, Setting, Use
from privplat.storage.store import Store


def uses(store: Store, files: Collection[str]) -> int:
    """In any setting that has some of these files, whatever its size, seed or labels."""
    with store.session() as session:
        settings = session.execute(select(Setting.key, Setting.files))
        return len(audits(session, [key for key, own in settings if not set(files).isdisjoint(own)]))


def audits(session: Session, settings: Collection[str] | None = None) -> list[tuple[int, str]]:
    """Each run and defense that was scored on reserved victims, as every split but one does."""
    query = select(Use.run_id, Evaluation.defense).join(Evaluation, Evaluation.key == Use.key).join(Setting).distinct()
    query = query.where(Setting.split != "development", Evaluation.score.is_not(None))
    query = query if settings is None else query.where(Setting.key.in_(settings))
    return [(run, defense) for run, defense in session.execute(query)]
