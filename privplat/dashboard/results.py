"""The results of one setting. Nothing in a figure or a table comes from more than one."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from privplat import text
from privplat.storage import seeds
from privplat.storage.queries import Row
from privplat.storage.reader import Reader
from privplat.targets import KINDS

UNDEFENDED = "none"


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
    def __init__(self, reader: Reader, setting: Row) -> None:
        self.reader, self.setting = reader, setting
        self.members = setting.get("members", [setting])
        """Its settings, which are several if it was repeated with several seeds."""
        alike = defaultdict(list)
        for member in self.members:
            for row in reader.evaluations(member["key"]):
                row |= {"seed": member["seed"], "evaluation": row["key"]}
                alike[row["defense"], row["tuned_for"], row["target"].casefold(), row["role"]].append(row)
        self.evaluations: list[Row] = [
            (seeds.summary(own, setting["repeats"]) if "repeats" in setting else own[0]) | {"each": own}
            for own in alike.values()
        ]
        fitted_to = defaultdict(set)
        for row in self.evaluations:
            row["commands"] = list(dict.fromkeys(command for one in row["each"] for command in one["commands"]))
            fitted_to[row["defense"]].add(row["tuned_for"])
        for row in self.evaluations:
            # A defense that was fitted for other targets is another defense, though it has the same name.
            several = len(fitted_to[row["defense"]]) > 1 and row["tuned_for"]
            row["name"] = f"{row['defense']} ({row['tuned_for']})" if several else row["defense"]
            row["objective"] = Objective(row["role"], row["target"])

    @property
    def caption(self) -> str:
        """A table or a figure that is pasted elsewhere must still say what it was measured on."""
        demo = " Demonstration data." * self.setting["demo"]
        return f"{text.data_of(self.setting)}, {text.split_of(self.setting)}.{demo}"

    @property
    def notes(self) -> list[str]:
        """For under a table."""
        return [text.OVER_SEEDS] * (len(self.members) > 1) + [self.caption]

    def measured(self, row: Row) -> list[Row]:
        """An evaluation's results. Its tables and curves are those of the worst seed."""
        each = sorted(row["each"], key=lambda one: one["key"] != row["key"])
        return seeds.results(result for one in each for result in self.reader.results(one["key"]))

    def differences(self, first: Row, second: Row) -> list[Row]:
        """None, or one over the seeds that both were run with."""
        pairs = [(a["key"], b["key"]) for a in first["each"] for b in second["each"] if a["seed"] == b["seed"]]
        return [seeds.difference(rows)] if (rows := self.reader.differences(pairs)) else []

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
        return self.reader.tunings().get(self.setting["key"], {})

    @cached_property
    def defenses(self) -> list[str]:
        return list(dict.fromkeys(row["name"] for row in self.evaluations))

    def of_objective(self, objective: Objective) -> dict[str, Row]:
        """By the defense's name."""
        return {row["name"]: row for row in self.evaluations if row["objective"].key == objective.key}

    def of_defense(self, name: str) -> list[Row]:
        return sorted((row for row in self.evaluations if row["name"] == name), key=lambda row: row["role"] != "hide")

    def metrics(self, objective: Objective) -> dict[str, Row]:
        """Those that give a number, each with its `floor` and whether `lower_is_better` for the attacker."""
        return {name: about for row in self.of_objective(objective).values() for name, about in row["metrics"].items()}
