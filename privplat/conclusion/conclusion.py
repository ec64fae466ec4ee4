"""Puts a conclusion together."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from privplat import text
from privplat.conclusion import caveats
from privplat.conclusion.advice import Advice, advise, candidates
from privplat.conclusion.next_steps import Step, next_steps
from privplat.conclusion.sentences import sentence
from privplat.storage.queries import Row
from privplat.storage.results import UNDEFENDED, SettingResults
from privplat.storage.seeds import SEVERITY


@dataclass(frozen=True)
class Statement:
    target: str
    role: str
    verdict: str | None
    text: str


@dataclass(frozen=True)
class Scores:
    """One defense among several."""

    defense: str
    verdict: str | None
    """The worst of its hidden targets'."""
    scores: dict[str, float | None]
    """By target and role."""
    remark: str


@dataclass(frozen=True)
class Conclusion:
    setting: str
    headline: str
    verdict: str | None
    """The worst of all audited defenses'."""
    audited: str
    notes: list[str]
    """On the data."""
    advice: Advice | None
    defense: str
    """The one that the statements are about: the recommended one, or else the one that leaks least."""
    statements: list[Statement]
    standings: list[Scores]
    findings: list[caveats.Caveat]
    not_tested: list[str]
    next: list[Step]


def conclude(results: SettingResults) -> Conclusion:
    among = candidates(results)
    advice, names = advise(results, among), [one.name for one in among] or results.defenses
    recommended = advice and advice.defense
    names = sorted(names, key=lambda name: name != recommended)
    if len(results.defenses) == 1:  # There is no choice to advise on.
        advice = None
    rows = [row for name in names for row in results.of_defense(name)]
    verdicts = [_verdict(results, name) for name in names]
    statements = [
        Statement(row["target"], row["role"], row["verdict"], sentence(results, row))
        for row in results.of_defense(names[0])
    ]
    every = [*names, *(name for name in results.defenses if name not in names)]
    headline = _of_one(names[0], rows) if len(names) == 1 else _of_several(verdicts)
    if set(verdicts) != {"leak"}:
        headline += "".join(_of_baseline(results, name) for name in every[len(names) :])
    return Conclusion(
        setting=results.setting["key"],
        headline=headline,
        verdict=max(verdicts, key=SEVERITY.__getitem__),
        audited=f"{text.data_of(results.setting)}, {text.split_of(results.setting)}",
        notes=results.setting["notes"] + [text.OVER_SEEDS] * (len(results.members) > 1),
        advice=advice,
        defense=names[0],
        statements=statements,
        standings=[_scores(results, name, advice) for name in every] if len(every) > 1 else [],
        findings=caveats.findings(rows),
        not_tested=caveats.not_tested(results, names[0], rows),
        next=next_steps(results, names),
    )


def _verdict(results: SettingResults, name: str) -> str | None:
    """A hidden target that it was not run on is not settled."""
    found = []
    for objective in (one for one in results.objectives.values() if one.role == "hide"):
        rows = results.of_objective(objective)
        judged = any(row["verdict"] for row in rows.values())
        found.append(rows[name]["verdict"] if name in rows else "inconclusive" if judged else None)
    return max(found, key=SEVERITY.__getitem__, default=None)


def _of_one(name: str, rows: Sequence[Row]) -> str:
    name = "the undefended data" if name == UNDEFENDED else name
    leaks, open_, clear = (
        text.joined([row["target"] for row in rows if row["verdict"] == verdict])
        for verdict in ("leak", "inconclusive", "none-found")
    )
    if leaks:
        return f"Leak: {name} gives away {leaks}."
    if open_:
        return f"Not settled: {name} may leak {open_}."
    if clear:
        return f"No leak of {clear} above {max(row['tolerance'] for row in rows):g} was found in {name}."
    return f"There is no verdict on {name}."


def _of_baseline(results: SettingResults, name: str) -> str:
    """Whoever might share these vectors as they are must not take a remedy's verdict for theirs."""
    leaks = text.joined([row["target"] for row in results.of_defense(name) if row["verdict"] == "leak"])
    return f" Undefended, {name} gives away {leaks}." if leaks and name != UNDEFENDED else ""


def _of_several(verdicts: Sequence[str | None]) -> str:
    count, total = Counter(verdicts), len(verdicts)
    if count["leak"] == total:
        return f"Leak: {'both' if total == 2 else f'all {total}'} defenses give something away."
    parts = {
        "leak": f"a leak in {count['leak']}",
        "inconclusive": f"not settled in {count['inconclusive']}",
        "none-found": f"no leak above the tolerance found in {count['none-found']}",
        None: f"no verdict on {count[None]}",
    }
    return f"{total} defenses: {', '.join(words for verdict, words in parts.items() if count[verdict])}."


def _scores(results: SettingResults, name: str, advice: Advice | None) -> Scores:
    own = {row["objective"].key: row["score"] for row in results.of_defense(name)}
    remarks = {
        advice.headline.lower() if advice else "": advice is not None and advice.defense == name,
        "undefended": name in results.baselines,
        text.HANDICAPPED: results.is_handicapped(name),
    }
    scores = {str(one): own.get(key) for key, one in results.objectives.items()}
    return Scores(name, _verdict(results, name), scores, ", ".join(word for word, so in remarks.items() if so))
