"""The results of one setting. Nothing in a figure or a table comes from more than one."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from privplat import text
from privplat.scoring import fairness
from privplat.storage import seeds
from privplat.storage.queries import Row
from privplat.storage.reader import Reader, joined_setting
from privplat.targets import KINDS

UNDEFENDED = "none"
OWN_RELEASES = ("embeddings", "encoder")
"""The first links whose vectors are what a user would share with no remedy."""
_JUDGED = ("verdict", "reason", "findings", "flags", "tolerance", "missing", "partial")


@dataclass(frozen=True)
class Objective:
    """To hide a target, or to keep it."""

    role: str
    target: str

    @property
    def key(self) -> str:
        return f"{self.role}:{self.target.casefold()}"

    @property
    def title(self) -> str:
        return f"{'Leakage' if self.role == 'hide' else 'Utility'} of {self.target}"

    def __str__(self) -> str:
        return f"{self.target} ({'hidden' if self.role == 'hide' else 'kept'})"


def one_release(first: Row, second: Row) -> bool:
    """False if the defense changed between the runs of these two targets. A release with members has more rows."""
    releases = [[one["release"] for one in row["each"]] for row in (first, second)]
    return releases[0] == releases[1] or any(KINDS[row["kind"]].releases_members for row in (first, second))


class SettingResults:
    def __init__(self, reader: Reader, setting: Row, run: Sequence[Row] = ()) -> None:
        """Given the summary rows of a `run`, it holds only those evaluations, and the undefended ones beside them."""
        self.reader, self.setting, self._of_run = reader, setting, bool(run)
        self.members = setting.get("members", [setting])
        """Its settings, which are several if it was repeated with several seeds."""
        alike, own = defaultdict(list), {row["evaluation"]: row for row in run}
        for member in self.members:
            rows = reader.evaluations(member["key"], own)
            for row in rows:
                row |= {"seed": member["seed"], "evaluation": row["key"], "source": text.label_of(row["chain"][0])}
                row["objective"] = Objective(row["role"], row["target"])
            for row in _with_handicaps(_of_run(rows, own) if own else rows):
                alike[row["defense"], row["tuned_for"], row["objective"].key].append(row)
        self.evaluations: list[Row] = [_over_seeds(each, setting.get("repeats")) for each in alike.values()]
        fitted_to = defaultdict(set)
        for row in self.evaluations:
            row["commands"] = list(dict.fromkeys(command for one in row["each"] for command in one["commands"]))
            fitted_to[row["defense"]].add(row["tuned_for"])
        for row in self.evaluations:
            # A defense that was fitted for other targets is another defense, though it has the same name.
            several = len(fitted_to[row["defense"]]) > 1 and row["tuned_for"]
            row["name"] = f"{row['defense']} ({row['tuned_for']})" if several else row["defense"]

    @classmethod
    def of_run(cls, reader: Reader, run: Sequence[Row]) -> Self:
        """`run` has the summary rows of each of its seeds."""
        members = [one for one in reader.settings() if one["key"] in {row["setting"] for row in run}]
        return cls(reader, joined_setting(members) if len(members) > 1 else members[0], run)

    @classmethod
    def every(cls, reader: Reader) -> list[Self]:
        """A study's seeds come as one."""
        settings = reader.settings()
        repeated = [member for setting in settings for member in setting.get("members", ())]
        return [cls(reader, setting) for setting in settings if setting not in repeated]

    @property
    def caption(self) -> str:
        """A table or a figure that is pasted elsewhere must still say what it was measured on."""
        demo = " Demonstration data." * self.setting["demo"]
        return f"{text.data_of(self.setting)}, {text.split_of(self.setting)}.{demo}"

    @property
    def notes(self) -> list[str]:
        """For under a table."""
        return [text.OVER_SEEDS] * (len(self.members) > 1) + [self.caption]

    def measured(self, row: Row, metric: str | None = None) -> list[Row]:
        """An evaluation's results. Its tables and curves are those of the worst seed."""
        each = sorted(row["each"], key=lambda one: one["key"] != row["key"])
        return seeds.results(result for one in each for result in self.reader.results(one["key"], metric))

    def differences(self, first: Row, second: Row, each_attacker: bool = True) -> list[Row]:
        """None, or one over the seeds that both were run with."""
        pairs = [(a["key"], b["key"]) for a in first["each"] for b in second["each"] if a["seed"] == b["seed"]]
        return [seeds.difference(rows)] if (rows := self.reader.differences(pairs, each_attacker)) else []

    @cached_property
    def objectives(self) -> dict[str, Objective]:
        """The hidden ones first, and those that have scores before those that have none."""
        rows = sorted(self.evaluations, key=lambda row: (row["role"] != "hide", row["score"] is None))
        objectives: dict[str, Objective] = {}
        for row in rows:
            objectives.setdefault(row["objective"].key, row["objective"])
        return objectives

    def tuning(self, *objectives: Objective) -> Row:
        """The latest search in this setting, if it was for these targets."""
        found = self._tuning
        return found if all([one.role, one.target] in found.get("goals", ()) for one in objectives) else {}

    @cached_property
    def _tuning(self) -> Row:
        found = {} if self._of_run else self.reader.tunings().get(self.setting["key"], {})
        return found if found.get("choice") in (None, *(row["defense"] for row in self.evaluations)) else {}

    @cached_property
    def defenses(self) -> list[str]:
        return list(dict.fromkeys(row["name"] for row in self.evaluations))

    def of_objective(self, objective: Objective) -> dict[str, Row]:
        """By the defense's name."""
        return self._by_objective.get(objective.key, {})

    @cached_property
    def _by_objective(self) -> dict[Hashable, dict[str, Row]]:
        groups = text.grouped(self.evaluations, lambda row: row["objective"].key)
        return {key: {row["name"]: row for row in rows} for key, rows in groups.items()}

    def of_defense(self, name: str | None) -> list[Row]:
        """Its hidden targets first."""
        return self._by_name.get(name, [])

    @cached_property
    def _by_name(self) -> dict[Hashable, list[Row]]:
        return text.grouped(sorted(self.evaluations, key=lambda row: row["role"] != "hide"), lambda row: row["name"])

    def baseline(self, name: str) -> str | None:
        """The undefended data to set it beside: the images, or else the vectors that it was applied to."""
        row = self.of_defense(name)[0]
        vectors = [row["source"], f"{row['source']}+{UNDEFENDED}"] * (row["chain"][0]["name"] in OWN_RELEASES)
        found = next((one for one in (UNDEFENDED, *vectors) if self.of_defense(one)), None)
        return None if found == name else found

    @cached_property
    def baselines(self) -> set[str]:
        return set(filter(None, map(self.baseline, self.defenses)))

    def is_handicapped(self, name: str) -> bool:
        return any(row["handicap"] for row in self.of_defense(name))

    def metrics(self, objective: Objective) -> dict[str, Row]:
        """Those that give a number, each with its `floor` and whether `lower_is_better` for the attacker."""
        return {name: about for row in self.of_objective(objective).values() for name, about in row["metrics"].items()}


def _of_run(rows: Sequence[Row], run: Mapping[str, Row]) -> list[Row]:
    """Scores are by every attack ever made. A verdict is the run's own, unless those attacks prove a leak."""
    own = [row for row in rows if row["key"] in run]
    for row in own:
        judged = run[row["key"]]
        if not (row["verdict"] == "leak" and row["low"] > judged["tolerance"]):
            row |= {name: judged[name] for name in _JUDGED}
            if row["verdict"] and row["high"] != judged["high"]:
                bound = f"the score may be as high as {row['high']:.3f}, and the tolerance is {row['tolerance']:g}"
                row["reason"] = f"with the attacks of earlier runs, {bound}"
    objectives = {row["objective"].key for row in own}
    sources = {row["source"] for row in own if row["chain"][0]["name"] in OWN_RELEASES}
    others = [row for row in rows if row["objective"].key in objectives]
    undefended = {UNDEFENDED} if any(row["defense"] == UNDEFENDED for row in others) else sources
    return own + [row for row in others if row["defense"] in undefended - {one["defense"] for one in own}]


def _with_handicaps(rows: Sequence[Row]) -> Sequence[Row]:
    """Each gets the attacks that it has `unfaced`, and its `handicap`. A kept target gains nothing by either."""
    for row in rows:
        row |= {"unfaced": [], "handicap": None}
    hidden = (row for row in rows if row["role"] == "hide")
    for own in text.grouped(hidden, lambda row: row["objective"].key).values():
        for row, unfaced, handicap in zip(own, fairness.unfaced(own), fairness.handicaps(own), strict=True):
            row |= {"unfaced": unfaced, "handicap": handicap}
    return rows


def _over_seeds(each: list[Row], repeats: Sequence[int] | None) -> Row:
    if repeats is None:
        return each[0] | {"each": each}
    handicaps = [row["handicap"] for row in each] + ["it was not run with every seed"] * (len(each) < len(repeats))
    unfaced = sorted({attack for row in each for attack in row["unfaced"]})
    return seeds.summary(each, repeats) | {
        "each": each,
        "unfaced": unfaced,
        "handicap": next(filter(None, handicaps), None),
    }
