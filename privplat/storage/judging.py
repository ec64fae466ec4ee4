"""Gives a stored evaluation its score and verdict, from the attempts that it holds."""

from collections.abc import Iterable
from dataclasses import asdict, replace

from privplat.scoring import verdicts
from privplat.scoring.exposure import Exposure
from privplat.scoring.findings import Finding
from privplat.scoring.scores import Scorer, counts
from privplat.storage import exposed, groups, schema


def evidence_of(
    record: schema.Evaluation, scorer: Scorer, subjects: int, owed: Iterable[str], findings: Iterable[Finding]
) -> verdicts.Evidence:
    """`owed` are the attacks that a verdict waits for."""
    attackers = [
        verdicts.Attacker(
            one.attack, one.knows, one.values, Exposure(**one.exposure), (one.control or {}).get("simultaneous_low")
        )
        for one in record.attempts
        if one.values is not None and one.exposure is not None and counts(one.knows, record.role)
    ]
    finished = {one.name for one in attackers}
    wanted = dict.fromkeys([*owed, *(one.attack for one in record.attempts)])
    missing = [label for label in wanted if label not in finished]
    return verdicts.Evidence(scorer, attackers, subjects, missing, list(findings))


def conclude(record: schema.Evaluation, evidence: verdicts.Evidence, with_verdict: bool) -> verdicts.Evidence:
    """Returns the evidence, with what its groups add."""
    if record.grouping:
        record.groups = groups.scores(record, evidence)
        others = [one for one in evidence.findings if one["code"] != "group-exposed"]
        evidence = replace(evidence, findings=[*others, *groups.exposed(record, evidence)])
    best, fine = evidence.strongest, evidence.finer
    record.attack, record.score, record.low, record.high = best.attack, best.score, best.low, best.high
    record.missing, record.findings = list(evidence.missing), list(evidence.findings)
    record.detail = asdict(fine) if fine else None
    if with_verdict:
        judged = verdicts.judge(evidence, record.tolerance)
        record.verdict, record.reason, record.subjects_needed = judged.verdict, judged.reason, judged.subjects_needed
        record.findings = [*record.findings, *judged.unmet]
    record.exposed = exposed.ranked(record, evidence)
    return evidence
