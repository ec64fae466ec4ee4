"""What a store holds, and deleting parts of it."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from privplat.errors import InputError, some, unwritable
from privplat.scoring.findings import CONDITIONS, finding
from privplat.storage import comparison, judging, victims
from privplat.storage.datasets import meant, stored_datasets
from privplat.storage.inventory import Item, inventory
from privplat.storage.schema import Evaluation, Run, Setting, StepLog, Use
from privplat.storage.store import DATABASE, Store


def overview(path: str | Path | None) -> dict[str, Any]:
    """Sizes are in bytes. A dataset's is that of the cache entries that its runs use."""
    with Store(path, read_only=True) as store:
        with store.session() as session:
            runs = session.execute(select(Run.id, Run.started, Run.finished, Run.stopped, Run.study)).all()
            datasets = stored_datasets(session)
            used = [_used_by(session, dataset.runs) for dataset in datasets]
            audits = [run for run, _ in victims.audits(session)]
        sizes = [(item.key, item.size()) for item in _cached(store)]
        names = {number: dataset.name for dataset in datasets for number in dataset.runs}
        return {
            "path": str(store.path),
            "database": (store.path / DATABASE).stat().st_size,
            "cache": sum(size for _, size in sizes),
            "datasets": [
                {"dataset": one.name, "paths": list(one.paths or ()), "given_as": sorted(one.given_as)}
                | {"runs": sorted(one.runs), "cache": sum(size for key, size in sizes if key in keys)}
                | {"victims_used": sum(run in one.runs for run in audits)}
                for one, keys in zip(datasets, used, strict=True)
            ],
            "runs": [
                {"run": run.id, "dataset": names.get(run.id), "defenses": run.study["defense"], "started": run.started}
                | {"ended": run.stopped or ("finished" if run.finished else None)}
                for run in runs
            ],
        }


def drop_cache(path: str | Path | None) -> int:
    """Returns the bytes freed."""
    with _alone(path) as store:
        return _sweep(store)


def runs_named(path: str | Path | None, runs: Collection[int], datasets: Collection[str]) -> list[int]:
    """These runs, and all runs on these datasets."""
    if not runs and not datasets:
        raise InputError("say what to delete, with --run or --dataset. `privplat store` lists them")
    with Store(path, read_only=True) as store, store.session() as session:
        if strangers := sorted(set(runs) - set(session.scalars(select(Run.id)))):
            raise InputError(f"the store has no run {some(strangers)}. `privplat store` lists its runs")
        return sorted(set(runs).union(*(meant(session, typed).runs for typed in datasets)))


def runs_on_copies(path: str | Path | None, runs: Collection[int]) -> list[int]:
    """The runs on other datasets that read the same content as these, and so keep it in the store."""
    with Store(path, read_only=True) as store, store.session() as session:
        stored = stored_datasets(session)
    going = {fingerprint for one in stored if one.runs <= set(runs) for fingerprint in one.fingerprints}
    return sorted({run for one in stored if one.fingerprints & going for run in one.runs} - set(runs))


def delete_runs(path: str | Path | None, runs: Collection[int]) -> dict[str, int]:
    """With all that no other run uses. Counts the `evaluations` that went, those `reduced`, and the `bytes`."""
    with _alone(path) as store:
        before = (store.path / DATABASE).stat().st_size
        with store.session() as session:
            kept = _used_by(session, set(session.scalars(select(Run.id))) - set(runs))
        # The images go first: if this is interrupted, the runs are still listed and can be deleted again.
        freed = _sweep(store, kept)
        with store.session(write=True) as session:
            touched = select(Evaluation).where(Evaluation.key.in_(select(Use.key).where(Use.run_id.in_(runs))))
            evaluations = session.scalars(touched).all()
            session.execute(delete(Use).where(Use.run_id.in_(runs)))
            gone = [one for one in evaluations if one.key not in kept]
            reduced = sum(_reduce(session, one, kept) for one in evaluations if one.key in kept)
            for evaluation in gone:
                session.delete(evaluation)
            session.flush()
            session.execute(delete(StepLog).where(StepLog.run_id.in_(runs)))
            session.execute(delete(Run).where(Run.id.in_(runs)))
            session.execute(delete(Setting).where(Setting.key.not_in(select(Use.key))))
        store.shrink()
        freed += before - (store.path / DATABASE).stat().st_size
    return {"evaluations": len(gone), "reduced": reduced, "bytes": freed}


@contextmanager
def _alone(path: str | Path | None) -> Iterator[Store]:
    with Store(path) as store, store.in_use(alone=True):
        try:
            yield store
        except OSError as error:
            raise unwritable(store.path, error) from None


def _cached(store: Store) -> list[Item]:
    with store.session() as session:
        recorded = set(session.scalars(select(Use.key).distinct()))
    return inventory(store.cache.root, recorded)


def _sweep(store: Store, keep: Collection[str] = ()) -> int:
    """Delete every other entry, and whatever a killed run left. Returns the bytes freed."""
    freed = 0
    for item in _cached(store):
        if item.key not in keep:
            freed += item.size()
            item.delete()
    return freed


def _used_by(session: Session, runs: Collection[int]) -> set[str]:
    return set(session.scalars(select(Use.key).where(Use.run_id.in_(runs))))


def _reduce(session: Session, evaluation: Evaluation, kept: Collection[str]) -> bool:
    """Leave an evaluation what other runs added to it. Fewer attackers can show a leak, but never rule one out."""
    evaluation.run_id = session.scalars(select(func.max(Use.run_id)).where(Use.key == evaluation.key)).one()
    lost = [attempt.attack for attempt in evaluation.attempts if attempt.step_key not in kept]
    evaluation.attempts = [attempt for attempt in evaluation.attempts if attempt.step_key in kept]
    for attempt in evaluation.attempts:
        attempt.results = [result for result in attempt.results if result.step_key in kept]
    if not lost:
        return False
    findings = [one for one in evaluation.findings if one["code"] not in CONDITIONS]
    findings.append(finding("attack-deleted", f"{some(lost, 3)} went with a deleted run, so the score may be too low"))
    subjects, owed = evaluation.setting.subjects or evaluation.setting.images, [*evaluation.missing, *lost]
    evidence = judging.evidence_of(evaluation, comparison.scorer(evaluation), subjects, owed, findings)
    judging.conclude(evaluation, evidence, with_verdict=evaluation.verdict is not None)
    return True
