"""Which defense to recommend, if any. It must be shown to leak less than the undefended data of every hidden target."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from privplat import text
from privplat.errors import some
from privplat.storage.queries import Row
from privplat.storage.results import SettingResults, one_release

LEAST_DROP = 0.1
"""The share of the undefended score that must be shown to go. Many victims can prove a drop that is of no use."""

NO_PROTECTION, UNDECIDED = "Nothing here is shown to protect", "No defense to recommend"


@dataclass(frozen=True)
class Advice:
    headline: str
    why: str
    defense: str | None = None


class Candidate:
    """One defense, beside the undefended data."""

    def __init__(self, results: SettingResults, name: str, tolerances: Mapping[str, float]) -> None:
        self._tolerances = tolerances
        self.name, self._results, self.baseline = name, results, results.baseline(name)
        self._rows, self._undefended = (_scored(results.of_defense(one)) for one in (name, self.baseline))
        self._hidden, self._kept = (
            {key: one.target for key, one in results.objectives.items() if one.role == role}
            for role in ("hide", "keep")
        )

    @property
    def hidden_rows(self) -> list[Row]:
        return [row for key, row in self._rows.items() if key in self._hidden]

    @property
    def leak(self) -> float:
        """Its worst score. One that is unknown counts as whole."""
        return max((self._rows[key]["score"] if key in self._rows else 1 for key in self._hidden), default=0)

    @property
    def cleared(self) -> bool:
        return all(map(self._is_clear, self._hidden))

    def _is_clear(self, key: str) -> bool:
        """At the strictest tolerance that any defense here was held to, so that a lenient run gains nothing."""
        row = self._rows.get(key)
        return row is not None and row["verdict"] == "none-found" and row["high"] < self._tolerances[key]

    @property
    def share_leaked(self) -> float:
        """Of the undefended score, on the target where that is largest."""
        leaking = (key for key in self._hidden if not self._is_clear(key))
        return max((self._rows[key]["score"] / max(self._undefended[key]["score"], 1e-9) for key in leaking), default=0)

    def share_kept(self, best: Mapping[str, float]) -> float:
        """Of the `best` score here, on the target where that is smallest."""
        return min((self._rows[key]["score"] / best[key] for key in self._wanted if best[key] > 0), default=0)

    def unjudged(self) -> str | None:
        """Why it cannot be set beside the others."""
        if unmeasured := [target for key, target in self._hidden.items() if key not in self._rows]:
            return f"it has no score on {some(unmeasured, 2)}"
        first, *others = self._rows.values()
        if not all(one_release(first, row) for row in others):
            return "its targets were run on different versions of it"
        if handicap := next((row["handicap"] for row in self._rows.values() if row["handicap"]), None):
            return handicap
        if self.baseline is None:
            return "there is no undefended data here to compare with"
        if unmeasured := [target for key, target in self._hidden.items() if key not in self._undefended]:
            return f"the undefended data has no score on {some(unmeasured, 2)}"
        return None

    def unprotected(self) -> str | None:
        """A target that it is not shown to hide better. One of which it is cleared needs no drop, if another has it."""
        short = [key for key in self._hidden if not self._drops(key)]
        if len(short) < len(self._hidden):
            short = [key for key in short if not self._is_clear(key)]
        if not short:
            return None
        ours, theirs = self._rows[short[0]], self._undefended[short[0]]
        return (
            f"it is not shown to leak clearly less of {ours['target']} than the undefended data: "
            f"{ours['score']:.2f} against {theirs['score']:.2f}"
        )

    def useless(self) -> str | None:
        if not self._wanted:
            return "no kept target shows what stays useful"
        lost = [self._kept[key] for key in self._wanted if key not in self._rows or self._rows[key]["low"] <= 0]
        return f"it is not shown to keep {some(lost, 2)} useful" if lost else None

    @property
    def _wanted(self) -> list[str]:
        """What even the undefended data does not tell, no defense can lose."""
        return [key for key in self._kept if key not in self._undefended or self._undefended[key]["low"] > 0]

    def _drops(self, key: str) -> bool:
        ours, theirs = self._rows[key], self._undefended[key]
        if ours["score"] >= (1 - LEAST_DROP) * theirs["score"]:  # Resampling is slow, and cannot help it.
            return False
        gaps = self._results.differences(ours, theirs, each_attacker=False)
        return bool(gaps) and gaps[0]["high"] < -LEAST_DROP * theirs["score"]


def candidates(results: SettingResults) -> list[Candidate]:
    """The fairly attacked come first, and of those the ones that leak least."""
    names = [name for name in results.defenses if name not in results.baselines]
    rows = text.grouped((row for name in names for row in results.of_defense(name)), lambda row: row["objective"].key)
    tolerances = {str(key): min(row["tolerance"] for row in own) for key, own in rows.items()}
    found = [Candidate(results, name, tolerances) for name in names]
    return sorted(found, key=lambda one: (results.is_handicapped(one.name), not one.cleared, one.leak))


def advise(results: SettingResults, among: Sequence[Candidate]) -> Advice | None:
    """None if there is nothing to choose from, or no verdict to choose by."""
    if not among or not any(row["verdict"] for row in results.evaluations):
        return None
    if "choice" in (tuning := results.tuning(*results.objectives.values())):
        why = f"These are tune's trials on the development subjects, for a budget of {tuning['budget']:g}."
        if not tuning["choice"]:
            return Advice(UNDECIDED, f"Tune saved nothing. {why}")
        (name, *_) = (row["name"] for row in results.evaluations if row["defense"] == tuning["choice"])
        return Advice("Tune's choice", f"{why} Its proof is in the audit of the reserved victims.", name)

    unjudged = {one.name: doubt for one in among if (doubt := one.unjudged())}
    judged = [one for one in among if one.name not in unjudged]
    if not judged:
        return Advice(UNDECIDED, _reasons(unjudged))
    best = {
        key: max((row["score"] or 0 for row in results.of_objective(one).values()), default=0)
        for key, one in results.objectives.items()
    }
    aside = f" {len(unjudged)} could not be judged. {_reasons(unjudged, 1)}" if unjudged else ""

    def merit(one: Candidate) -> tuple[bool, float]:
        return one.cleared, -1 if one.useless() else one.share_kept(best) - one.share_leaked

    unprotected, poor = {}, {}
    for one in sorted(judged, key=merit, reverse=True):
        if leak := one.unprotected():
            unprotected[one.name] = leak
        elif loss := one.useless():
            poor[one.name] = f"it leaks less than the undefended data, but {loss}"
        elif one.cleared:
            why = "Of the defenses in which no leak above the tolerance was found, it keeps most."
            return Advice("Best choice", why + aside, one.name)
        elif one.share_kept(best) <= one.share_leaked + LEAST_DROP:
            poor[one.name] = "it gives up about as much of what is kept as of what is hidden"
        else:
            why = (
                "It is shown to leak less than the undefended data, and keeps most for what it leaks. "
                "No useful defense here is shown to stay within the tolerance."
            ) + " Only a part of the suite ran on it." * any(row["missing"] for row in one.hidden_rows)
            return Advice("Best trade-off", why + aside, one.name)
    nearest = {one.name: unprotected[one.name] for one in judged if one.name in unprotected}
    return Advice(UNDECIDED if poor else NO_PROTECTION, _reasons(poor | nearest) + aside)


def _reasons(reasons: Mapping[str, str], most: int = 2) -> str:
    """Defenses that share a reason are named together."""
    names = text.grouped(reasons, reasons.__getitem__)
    return " ".join(f"{some(own, 2)}: {why}." for why, own in list(names.items())[:most])


def _scored(rows: Iterable[Row]) -> dict[str, Row]:
    return {row["objective"].key: row for row in rows if row["score"] is not None}
