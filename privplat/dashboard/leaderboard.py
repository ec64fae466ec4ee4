"""A store's results on the named studies, as one Markdown page with its figures."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from privplat.dashboard.charts import frontier as frontier_chart
from privplat.dashboard.formats import Cell, Interval, Table, file_stem, write_all
from privplat.dashboard.frontier import SCORE, Axis, Frontier
from privplat.dashboard.results import Objective, SettingResults, one_release
from privplat.dashboard.tables import SCALE
from privplat.errors import InputError
from privplat.scoring.suite import is_older
from privplat.storage.queries import Row
from privplat.storage.reader import Reader
from privplat.storage.store import has_store, store_path

INTRODUCTION = """# Leaderboard

`privplat leaderboard` wrote this page from the store. A hidden target's column is the strongest attacker's score,
unless it names others, and lower is better. For the rest, higher is better. An attacker who is worse than chance
shows as 0, although its answers can be read backwards: only the strongest attacker's column speaks of privacy.
"""


class Standing:
    """One named study, on one copy of its data and one split."""

    def __init__(self, reader: Reader, setting: Row, study: Row) -> None:
        self._results, self._study = SettingResults(reader, setting), study
        hidden, kept = ([f"{role} {name}" for name in study["fixed"][role]] for role in ("hide", "keep"))
        # The store may also hold these defenses as another study fitted them, for other targets.
        ours = [row for row in self._results.evaluations if row["tuned_for"] in (None, ", ".join(hidden + kept))]
        self._results.evaluations = [row | {"name": row["defense"]} for row in ours]
        self.title = f"{study['name']}, version {study['version']}"
        self.title += ", development split" * (setting["split"] == "development")
        self._axes = {column["title"]: self._axis(column) for column in study["columns"]}

    def table(self) -> Table:
        results, columns = self._results, self._study["columns"]
        lines = [[name, *(self._cell(name, one) for one in columns), self._remarks(name)] for name in results.defenses]
        lines.sort(key=lambda line: line[1].value if isinstance(line[1], Interval) else 2)
        alone = {row["target"]: row["kept_alone"] for row in results.evaluations if row["kept_alone"]}
        if alone:
            scores = [alone.get(one["target"]) if "by" not in one else None for one in columns]
            cells = [one and Interval(one["score"], one["low"], one["high"], 2) for one in scores]
            lines.append([f"the true {' and '.join(next(iter(alone.values()))['labels'])} alone", *cells, ""])
        first = results.reader.results(results.evaluations[0]["key"])
        devices = "".join(sorted({f" On {row['device']}, trained in {row['precision']}." for row in first}))
        return Table(self.title, ["defense", *self._axes, "remarks"], lines, [SCALE, results.caption + devices])

    def figures(self) -> Iterator[tuple[str, str]]:
        """Each frontier's title and SVG."""
        for across, up in self._study["frontiers"]:
            x, y = self._axes[across], self._axes[up]
            if x and y and (frontier := Frontier(self._results, x, y)).points:
                yield f"{up} against {across}", frontier_chart.draw(self._results, frontier).svg()

    def _axis(self, column: Row) -> Axis | None:
        objective = Objective("hide" if column["target"] in self._study["fixed"]["hide"] else "keep", column["target"])
        measure = column.get("measure", SCORE)
        return (
            Axis(self._results, objective, measure)
            if measure == SCORE or measure in self._results.metrics(objective)
            else None
        )

    def _cell(self, name: str, column: Row) -> Cell:
        """`by` chooses the papers' attackers, or those that have each of its items: `name:variant` or `key=value`."""
        axis, by = self._axes[column["title"]], column.get("by")
        if axis is None:
            return None
        if by in (None, "papers"):
            measurement = axis.measurement(name, papers=bool(by))
        else:
            measurement = axis.strongest_among(name, lambda one: _items(one["spec"]).issuperset(by.split(",")))
        return Interval(measurement.value, measurement.low, measurement.high, 2) if measurement else None

    def _remarks(self, name: str) -> str:
        rows = self._results.of_defense(name)
        hidden = [row for row in rows if row["role"] == "hide"]
        whole = len(hidden) >= len(self._study["fixed"]["hide"]) and not any(row["missing"] for row in hidden)
        remarks = ["only a part of the suite ran"] * (not whole or any(row["score"] is None for row in hidden))
        remarks += ["by an older suite"] * any(is_older(row["suite"]) for row in rows)
        remarks += ["of different versions"] * (not all(one_release(rows[0], row) for row in rows))
        remarks += [f"{row['target']}: {row['verdict']}" for row in hidden if row["verdict"] not in ("leak", None)]
        return "; ".join(remarks)


def _items(spec: Row) -> set[str]:
    values = {key: f"{value:g}" if isinstance(value, float) else value for key, value in spec["settings"].items()}
    return {f"{spec['name']}:{spec['variant']}", *(f"{key}={value}" for key, value in values.items())}


def _counts(setting: Row, studies: dict[str, Row]) -> bool:
    """Only with the study's own seed, or one could pick the best."""
    return setting["key"] in studies and setting["seed"] == studies[setting["key"]]["fixed"]["seed"]


def standings(stores: Sequence[str | Path | None]) -> list[Standing]:
    found = []
    for store in stores:
        studies = (reader := Reader(store)).named_studies() if has_store(store) else {}
        ran = (
            [Standing(reader, one, studies[one["key"]]) for one in reader.settings() if _counts(one, studies)]
            if studies
            else []
        )
        if not ran:
            raise InputError(
                f"{store_path(store)} holds no result of a named study. Try: privplat run retina --dataset DEEPDRID "
                "--defense pca"
            )
        found += ran
    return sorted(found, key=lambda one: one.title)


def write(out: Path, stores: Sequence[str | Path | None]) -> list[Path]:
    """Returns the files that it wrote: the page, and its figures beside it."""
    if out.suffix.lower() != ".md":
        raise InputError(f"{out}: the leaderboard is a .md file")
    parts, contents = [INTRODUCTION], {out: ""}
    for standing in standings(stores):
        parts += [f"## {standing.title}\n", standing.table().markdown()]
        for title, svg in standing.figures():
            contents[path := out.with_name(f"{file_stem(out.stem)}-{len(contents)}.svg")] = svg
            parts.append(f"![{title}]({path.name})\n")
    return write_all(contents | {out: "\n".join(parts)})
