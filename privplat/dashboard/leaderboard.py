"""The named studies' leaderboard: our published lines, with those of a user's stores beside them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from privplat import text
from privplat.conclusion.commands import on_store
from privplat.dashboard.charts import frontier as frontier_chart
from privplat.dashboard.formats import file_stem, write_all
from privplat.dashboard.frontier import SCORE, Axis, Measurement
from privplat.dashboard.standings import OLDER, PARTIAL, Line, Standing, as_json, published
from privplat.errors import InputError
from privplat.scoring.suite import is_older
from privplat.storage.queries import Row
from privplat.storage.reader import Reader
from privplat.storage.results import Objective, SettingResults, one_release
from privplat.storage.store import has_store, store_path

INTRODUCTION = """# Leaderboard

`privplat leaderboard` wrote this page. A hidden target's column is the strongest attacker's score,
unless it names others, and lower is better. For the rest, higher is better. An attacker who is worse than chance
shows as 0, although its answers can be read backwards: only the strongest attacker's column speaks of privacy.
Compare lines only within one version of a study.
"""
DIGITS = 4


class Stored:
    """A store's results on one named study, on one copy of its data and one split."""

    def __init__(self, reader: Reader, setting: Row, study: Row) -> None:
        self._results, self._study = SettingResults(reader, setting), study
        hidden, kept = ([f"{role} {name}" for name in study["fixed"][role]] for role in ("hide", "keep"))
        # The store may also hold these defenses as another study fitted them, for other targets.
        ours = [row for row in self._results.evaluations if row["tuned_for"] in (None, ", ".join(hidden + kept))]
        self._results.evaluations = [row | {"name": row["defense"]} for row in ours]
        self._title = f"{study['name']}, version {study['version']}"
        self._title += ", development split" * (setting["split"] == "development")
        self._axes = {column["title"]: self._axis(column) for column in study["columns"]}

    def standing(self) -> Standing:
        frontiers, lines = [(across, up) for across, up in self._study["frontiers"]], list(self._lines())
        scales = {title: axis.scale for pair in frontiers for title in pair if (axis := self._axes.get(title))}
        return Standing(self._title, list(self._axes), frontiers, scales, lines, own=lines)

    def _lines(self) -> Iterator[Line]:
        results, columns, data = self._results, self._study["columns"], self._results.caption
        for name in results.defenses:
            found = {column["title"]: self._measurement(name, column) for column in columns}
            cells = {title: _rounded(one.value, one.low, one.high) for title, one in found.items() if one}
            yield Line(name, cells, data, self._device(name), self._remarks(name))
        if alone := {row["target"]: row["kept_alone"] for row in results.evaluations if row["kept_alone"]}:
            scores = {
                one["title"]: alone[one["target"]] for one in columns if one["target"] in alone and "by" not in one
            }
            cells = {title: _rounded(one["score"], one["low"], one["high"]) for title, one in scores.items()}
            yield Line(
                f"the true {' and '.join(next(iter(alone.values()))['labels'])} alone", cells, data, reference=True
            )

    def _axis(self, column: Row) -> Axis | None:
        objective = Objective("hide" if column["target"] in self._study["fixed"]["hide"] else "keep", column["target"])
        measure = column.get("measure", SCORE)
        return (
            Axis(self._results, objective, measure)
            if measure == SCORE or measure in self._results.metrics(objective)
            else None
        )

    def _measurement(self, name: str, column: Row) -> Measurement | None:
        """`by` chooses the papers' attackers, or those that have each of its items: `name:variant` or `key=value`."""
        axis, by = self._axes[column["title"]], column.get("by")
        if axis is None:
            return None
        if by in (None, "papers"):
            return axis.measurement(name, papers=bool(by))
        return axis.strongest_among(name, lambda one: _items(one["spec"]).issuperset(by.split(",")))

    def _device(self, name: str) -> str:
        rows = (row for one in self._results.of_defense(name) for row in self._results.measured(one))
        return " and ".join(sorted({f"{row['device']}, trained in {row['precision']}" for row in rows}))

    def _remarks(self, name: str) -> list[str]:
        rows = self._results.of_defense(name)
        hidden = [row for row in rows if row["role"] == "hide"]
        whole = len(hidden) >= len(self._study["fixed"]["hide"]) and not any(row["missing"] for row in hidden)
        remarks = [PARTIAL] * (not whole or any(row["score"] is None for row in hidden))
        remarks += [OLDER] * any(is_older(row["suite"]) for row in rows)
        remarks += [text.HANDICAPPED] * any(row["handicap"] for row in hidden)
        remarks += ["of different versions"] * (not all(one_release(rows[0], row) for row in rows))
        remarks += [f"{row['target']}: {row['verdict']}" for row in hidden if row["verdict"] not in ("leak", None)]
        return remarks


def _rounded(value: float, low: float, high: float) -> tuple[float, float, float]:
    return round(value, DIGITS), round(low, DIGITS), round(high, DIGITS)


def _items(spec: Row) -> set[str]:
    values = {key: f"{value:g}" if isinstance(value, float) else value for key, value in spec["settings"].items()}
    return {f"{spec['name']}:{spec['variant']}", *(f"{key}={value}" for key, value in values.items())}


def _counts(setting: Row, studies: dict[str, Row]) -> bool:
    """Only with the study's own seed, or one could pick the best."""
    return setting["key"] in studies and setting["seed"] == studies[setting["key"]]["fixed"]["seed"]


def _stored(store: str | Path | None) -> list[Standing]:
    studies = (reader := Reader(store)).named_studies() if has_store(store) else {}
    ran = [one for one in reader.settings() if _counts(one, studies)] if studies else []
    if store and not ran:
        command = on_store("privplat run retina --dataset DEEPDRID --defense pca", store_path(store))
        raise InputError(f"{store_path(store)} holds no result of a named study. Try: {command}")
    return [Stored(reader, one, studies[one["key"]]).standing() for one in ran]


def standings(stores: Sequence[str | Path | None]) -> list[Standing]:
    """By study, with its latest version first."""
    found = {one.title: one for one in published()}
    for one in (one for store in stores for one in _stored(store)):
        found[one.title] = found[one.title].joined(one) if one.title in found else one
    latest = sorted(found.values(), key=lambda one: -int(one.title.split(", ")[1].removeprefix("version ")))
    return sorted(latest, key=lambda one: one.title.split(", ")[0])


def write(out: Path, stores: Sequence[str | Path | None]) -> list[Path]:
    """Returns the files that it wrote: the lines as JSON, or the page with its figures beside it."""
    if out.suffix.lower() == ".json":
        return write_all({out: as_json(standings(stores))})
    if out.suffix.lower() != ".md":
        raise InputError(f"{out}: the leaderboard is a .md or a .json file")
    parts, contents = [INTRODUCTION], {out: ""}
    for standing in standings(stores):
        parts += [f"## {standing.title}\n", standing.table().markdown()]
        for title, plot in standing.plots():
            path = out.with_name(f"{file_stem(out.stem)}-{len(contents)}.svg")
            contents[path] = frontier_chart.draw(plot).svg()
            parts.append(f"![{title}]({path.name})\n")
    return write_all(contents | {out: "\n".join(parts)})
