"""Turns an evaluation's finished steps into the rows that the store keeps."""

import importlib.metadata
import platform
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from pydantic_core import to_jsonable_python

from privplat.core.config.study import Study
from privplat.core.data.cohort import Cohort
from privplat.core.data.labels import MAX_FRACTIONAL_CLASSES
from privplat.core.engine.executor import Executor
from privplat.core.engine.graph import Hardware, Step, ancestry
from privplat.core.engine.keys import digest
from privplat.core.engine.source_code import code_of
from privplat.core.interface.classes import ThreatModel
from privplat.core.interface.plugin import Plugin, spec_of
from privplat.core.interface.sources import Array
from privplat.core.plan.evaluation import Evaluation, Measurement, PlannedAttack
from privplat.core.run.copies import laid_open
from privplat.errors import some
from privplat.scoring.suite import STANDARD
from privplat.storage import schema


def setting_of(study: Study, cohort: Cohort, decoded: Mapping[str, Any] | None = None) -> schema.Setting:
    """Its notes are complete once it is told what decoding found."""
    notes = list(cohort.notes)
    notes += decoded["notes"] if decoded else []
    if decoded and (missed := [cohort.files[row] for row in decoded["uncropped"]]):
        notes.append(f"No face was found in {len(missed)} images, which are used whole: {some(missed, 3)}.")
    return schema.Setting(
        key=digest(cohort.fingerprint, cohort.size, study.split, study.folds, study.seed),
        dataset=cohort.name,
        fingerprint=cohort.fingerprint,
        size=cohort.size,
        split=study.split,
        folds=study.folds,
        seed=study.seed,
        images=len(cohort.files),
        subjects=None if cohort.subject_names is None else len(set(cohort.subject_names)),
        demo=cohort.demo,
        notes=notes,
        files=cohort.files,
        subject_names=cohort.subject_names,
    )


class Recorder:
    def __init__(self, study: Study, cohort: Cohort, hardware: Hardware, executor: Executor) -> None:
        self._study, self._cohort, self._hardware, self._executor = study, cohort, hardware, executor
        self._setting_key = setting_of(study, cohort).key

    def evaluation(self, planned: Evaluation, run_id: int, command: str | None) -> schema.Evaluation:
        victims = planned.victims
        defense, target = planned.chain.label, victims.target
        # By content, so that attacks on one release add up, whatever code, device or precision made it.
        releases = [
            self._executor.result(step).meta["content"] if self._executor.done(step) else step.key
            for step in planned.releases
        ]
        releases += planned.file.extras if planned.file else []
        galleries = [lineup.width for lineup in victims.lineups if lineup.fixed is None]
        ok = self._statuses(planned)
        # Numbers can be read as classes or as ranges, and attacks on the two readings must not add up.
        reading = [target.classes] if target.binned or len(target.classes) > MAX_FRACTIONAL_CLASSES else []
        name = target.name.casefold()
        outcomes = {
            attack.label: self._executor.outcomes[attack.score.key] for attack in planned.attacks if attack.plain
        }
        return schema.Evaluation(
            key=digest(self._setting_key, defense, releases, planned.splits, name, planned.role, *reading),
            setting_key=self._setting_key,
            run_id=run_id,
            defense=defense,
            tuned_for=planned.tuned_for,
            chain=[to_jsonable_python(spec_of(link)) for link in planned.chain.links],
            parameters=[to_jsonable_python(link.parameters) for link in planned.chain.links],
            suite={key: STANDARD[key] for key in ("name", "version")},
            target=target.name,
            kind=target.kind,
            role=planned.role,
            classes=list(target.classes),
            tolerance=self._study.tolerance,
            worth=victims.effective_subjects,
            smallest_tolerance=planned.scorer.smallest_tolerance,
            kept_alone=self._kept_alone(planned),
            unfit={label: outcome.note for label, outcome in outcomes.items() if outcome.status == "skipped"},
            victims=np.stack([victims.rows, victims.folds, ok], axis=1).astype(np.int32),
            metrics=self._metrics(planned),
            release=digest(releases),
            commands=[command],
            artifacts={
                "originals": planned.inspection.inputs["originals"].key,
                "releases": [step.key for step in planned.releases],
            },
            curves=self._curves(planned.releases),
            exposed={"open": laid_open(planned, self._executor)},
            grouping={name: [own[row] for row in victims.rows] for name, own in self._cohort.groups.items()} or None,
            failed_images=int((~ok).sum()),
            gallery=round(np.mean(galleries)) if galleries else None,
            attempts=[attempt for attack in planned.attacks for attempt in self._attempt(planned, attack)],
        )

    def _metrics(self, planned: Evaluation) -> dict[str, dict[str, Any]]:
        floors = {one.metric.label: one.floor for attack in planned.attacks for one in attack.measurements if one.floor}
        metas = {name: self._executor.meta(step) for name, step in floors.items()}
        return {name: {key: meta[key] for key in ("floor", "lower_is_better")} for name, meta in metas.items() if meta}

    def _curves(self, steps: Sequence[Step], but: Sequence[Step] = ()) -> schema.Curves:
        """Of these steps and of all behind them. A model that is fitted for each fold has no fold in its label."""
        others, curves = {step.key for step in ancestry(but)}, []
        for fold, last in enumerate(steps, 1):
            for step in ancestry([last]):
                if step.key not in others and (outcome := self._executor.outcomes.get(step.key)) and outcome.curves:
                    name = step.label.removesuffix(f", fold {fold}")
                    curves.append({"step": name, "fold": fold, "curves": dict(outcome.curves)})
        return curves

    def _kept_alone(self, planned: Evaluation) -> dict[str, Any] | None:
        if not (meta := self._executor.meta(planned.kept_alone)):
            return None
        score, low, high = (max(0.0, meta[key]) for key in ("value", "low", "high"))
        return {
            "labels": [t.name for t in self._cohort.keep if t.classes],
            "score": score,
            "low": low,
            "high": max(high, planned.scorer.smallest_tolerance),
        }

    def _attempt(self, planned: Evaluation, attack: PlannedAttack) -> Iterator[schema.Attempt]:
        outcome = self._executor.outcomes[attack.score.key]
        if outcome.status == "skipped":
            return
        attempt = schema.Attempt(
            attack=attack.label,
            knows=ThreatModel.of(attack.plugin).knows,
            spec=to_jsonable_python(spec_of(attack.plugin)),
            threat_model=to_jsonable_python(ThreatModel.of(attack.plugin)),
            parameters=to_jsonable_python(attack.plugin.parameters),
            step_key=attack.score.key,
            from_paper=attack.plugin.from_paper,
            subjects=attack.subjects,
            guesses=[step.key for step in attack.guesses],
            curves=self._curves(attack.guesses, but=planned.releases),
            error=outcome.error,
        )
        if outcome.done:
            scored = self._executor.result(attack.score)
            attempt.score, attempt.low, attempt.high = (scored.meta[name] for name in ("value", "low", "high"))
            attempt.exposure = scored.meta["exposure"]
            attempt.values = np.array(scored.arrays["values"])
            attempt.results = [
                self._result(measurement, [*planned.chain.links, attack.plugin, measurement.metric])
                for measurement in attack.measurements
                if all(self._executor.done(step) for step in (measurement.step, measurement.floor) if step)
            ]
        yield attempt

    def _result(self, measurement: Measurement, plugins: Sequence[Plugin]) -> schema.Result:
        measured = self._executor.result(measurement.step)
        outcome = self._executor.outcomes[measurement.step.key]
        lineage = ancestry([measurement.step])
        return schema.Result(
            metric=measurement.metric.label,
            parameters=to_jsonable_python(measurement.metric.parameters),
            **measured.meta,
            **{key: self._executor.meta(measurement.floor).get(key) for key in ("floor", "fold_floors")},
            device=outcome.device,
            precision=self._hardware.precision,
            versions=_versions(lineage, plugins),
            created=outcome.finished,
            seconds=sum(self._executor.outcomes[step.key].seconds for step in lineage),
            step_key=measurement.step.key,
            values=np.array(measured.arrays["values"]) if measured.arrays else None,
        )

    def _statuses(self, planned: Evaluation) -> Array:
        """For each victim, false if the defense said that it failed on that image."""
        ok = np.ones(len(planned.victims.rows), bool)
        for fold, step in enumerate(planned.releases):
            if self._executor.done(step):
                arrays, members = self._executor.result(step).arrays, planned.victims.folds == fold
                ok[members] = arrays["ok"][np.searchsorted(arrays["rows"], planned.victims.rows[members])]
        return ok


def _versions(lineage: Sequence[Step], plugins: Sequence[Plugin]) -> dict[str, str]:
    """Every library that the steps and plugins behind a result import."""
    versions = dict(_OWN_VERSIONS)
    models = [step.arguments["model"] for step in lineage if "model" in step.arguments]
    for code in {step.function for step in lineage} | {type(plugin) for plugin in [*plugins, *models]}:
        versions |= code_of(code).versions
    return dict(sorted(versions.items()))


_OWN_VERSIONS = {"privplat": importlib.metadata.version("privplat"), "python": platform.python_version()}
