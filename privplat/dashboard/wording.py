"""Findings in plain words. Nothing is ever called safe."""

from dataclasses import dataclass

from privplat.dashboard.results import UNDEFENDED, Objective, SettingResults, one_release
from privplat.scoring.findings import CONDITIONS, Finding, finding
from privplat.scoring.suite import is_older
from privplat.storage.queries import Row
from privplat.targets import KINDS

VERDICTS = {"leak": "▲ leak", "inconclusive": "◆ inconclusive", "none-found": "● none-found"}
_PARTIAL = finding("partial-suite", "only a part of the attack suite ran, so it may leak more")


@dataclass(frozen=True)
class Advice:
    defense: str | None
    headline: str
    why: str


def verdict(row: Row) -> str:
    deed = KINDS[row["kind"]].deed(row["target"])
    if row["score"] is None:
        return f"Nothing is known about {row['target']}: no attack on it finished."
    score = _score(row)
    if row["role"] == "keep":
        if row["low"] <= 0:
            return f"{row['target']} is not shown to stay useful: the best model scores {score}."
        return f"An honest user can still {deed}, with a score of {score}."
    if row["verdict"] == "leak":
        more = " Only a part of the attack suite ran, so it may leak more." * bool(row["missing"])
        if row["masked"]:
            more += f" With each face painted over, the photos still score {_score(row['masked'])}."
        return f"It leaks {row['target']}. An attacker can {deed}, with a score of {score}.{more}"
    if row["verdict"] is None:
        return f"An attacker's score on {row['target']} is {score}. There is no verdict, since the roles overlap."
    if row["verdict"] == "none-found":
        return f"No attacker here could {deed}: {row['reason']}. A better attacker might."
    return f"It is not settled whether an attacker can {deed}. The best scored {score}, and {row['reason']}."


def partial(row: Row) -> bool:
    return row["role"] == "hide" and bool(row["missing"])


def flags(row: Row) -> list[Finding]:
    """Its findings, less those that the verdict's reason gives. A partial suite is flagged whatever the verdict."""
    return [one for one in row["findings"] if one["code"] not in CONDITIONS] + [_PARTIAL] * partial(row)


def flag_count(*rows: Row) -> str:
    count = len({flag["message"] for row in rows for flag in flags(row)})
    return f"{count} flag{'s' * (count > 1)}" if count else ""


def advice(results: SettingResults, hidden: Objective, kept: Objective) -> Advice:
    """Always by the strongest attackers' scores, whatever a chart is showing."""
    if "choice" in (tuning := results.tuning(hidden, kept)):
        why = f"These are its trials on the development subjects, for a budget of {tuning['budget']:g}."
        if tuning["choice"]:
            return Advice(
                tuning["choice"], "Tune's choice", f"{why} Its proof is in the setting with the reserved victims."
            )
        return Advice(None, "No defense to recommend", f"Tune saved nothing. {why}")
    leaks, uses = results.of_objective(hidden), results.of_objective(kept)
    scored = [name for name in leaks if name in uses and None not in (leaks[name]["score"], uses[name]["score"])]
    scored = [name for name in scored if one_release(leaks[name], uses[name])]
    useful = [name for name in scored if uses[name]["low"] > 0 and name != UNDEFENDED]
    if not useful:
        return Advice(None, "No defense to recommend", f"None here is shown to keep {kept.target} useful.")
    # A defense that met fewer attackers looks more private than it is, so it never displaces one that met all.
    useful = [name for name in useful if not leaks[name]["missing"] and not is_older(leaks[name]["suite"])] or useful
    most = max(uses[name]["score"] for name in scored)
    if cleared := [name for name in useful if leaks[name]["verdict"] == "none-found"]:
        name = max(cleared, key=lambda name: uses[name]["score"])
        headline, why = "Best choice", f"Of the defenses in which no leak of {hidden.target} was found, it keeps most."
    else:
        name = max(useful, key=lambda name: uses[name]["score"] / most - leaks[name]["score"])
        if uses[name]["score"] / most <= leaks[name]["score"] + leaks[name]["tolerance"]:
            why = f"Each one gives up about as much of {kept.target} as it hides of {hidden.target}, or more."
            return Advice(None, "No defense to recommend", why)
        headline, why = "Best trade-off", f"No useful defense here rules out a leak of {hidden.target}."
    leak, use = leaks[name], uses[name]
    why += (
        f" From 0 (guessing) to 1 (perfect), this one leaks {_score(leak)}. On {kept.target} it scores {_score(use)},"
        f" where the best here scores {most:.2f}."
    )
    if leak["missing"] or is_older(leak["suite"]):
        why += " Only a part of today's attack suite ran, so it may leak more."
    for objective in results.objectives.values():
        row = results.of_objective(objective).get(name)
        if objective.role == "hide" and row is not leak and not (row and row["verdict"] == "none-found"):
            why += f" Its leak of {objective.target} is {_score(row) if row else 'unknown'}."
    return Advice(name, headline, why)


def _score(row: Row) -> str:
    spread = "" if row.get("spread") is None else f" ± {row['spread']:.2f}"
    return "unknown" if row["score"] is None else f"{row['score']:.2f}{spread} ({row['low']:.2f} to {row['high']:.2f})"


def threat_model(setting: Row) -> list[str]:
    roles = (
        "The defender, the attacker and the victims have no subject in common."
        if not setting["split"].startswith("cv-")
        else "The roles overlap, as in a paper's cross-validation, so there are no verdicts."
    )
    return [
        f"The attacker has other images with their labels, and the releases of those. {roles}",
        "Unless the release was made elsewhere, it can run the defense on images of its choice and read the models "
        "that the defense makes public. It can tell which releases are of one person. "
        "Of the victims it has the releases, and other photos of them to link those to.",
        "A naive attacker learned on undefended data, and an informed one on the defense's output. The own model is "
        "the one that a defense was tuned against.",
        "A score is the strongest attacker's, from 0 (guessing with no release) to 1 (perfect), with a 95% interval "
        "that resamples subjects. It is a lower bound: an attacker with more data or a better method may get more.",
    ]
