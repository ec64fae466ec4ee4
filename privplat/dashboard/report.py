"""One HTML page that needs no network, and the same tables and figures as files."""

import importlib.metadata
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib import resources
from itertools import islice, product
from pathlib import Path

from privplat.conclusion.commands import first_command, repeating
from privplat.conclusion.conclusion import conclude
from privplat.conclusion.sentences import sentence
from privplat.dashboard import gallery, pages, tables, wording
from privplat.dashboard.anonymous import remove_names
from privplat.dashboard.charts import frontier as frontier_chart
from privplat.dashboard.charts import matrix
from privplat.dashboard.charts.style import Figure
from privplat.dashboard.formats import FORMATS, Table, file_stem, write_all
from privplat.dashboard.frontier import Axis, Frontier, Plot
from privplat.errors import InputError, printable, unknown
from privplat.storage.reader import Reader
from privplat.storage.results import SettingResults
from privplat.storage.store import has_store, store_path

MOST_FRONTIERS = 12


@dataclass
class Chapter:
    """Of one setting."""

    results: SettingResults
    frontiers: list[tuple[list[Plot], Table]] = field(default_factory=list)
    attackers: list[Table] = field(default_factory=list)
    exposed: list[Table] = field(default_factory=list)
    galleries: list[tuple[str, str | None, str]] = field(default_factory=list)

    def __post_init__(self) -> None:
        results = self.results
        every = results.objectives.values()
        hidden, kept = ([one for one in every if one.role == role] for role in ("hide", "keep"))
        for pair in islice(product(hidden, kept), MOST_FRONTIERS):
            x, y = (Axis(results, objective) for objective in pair)
            if (strongest := Frontier(results, x, y)).points:
                views = [strongest] + [Frontier(results, x, y, papers=True)] * any(p.papers for p in strongest.points)
                self.frontiers.append(([view.plot for view in views], tables.frontier(results, strongest)))
        self.answer = pages.answer(conclude(results))
        self.sentences = {
            name: [sentence(results, row) for row in results.of_defense(name)] for name in results.defenses
        }
        commands = (command for row in results.evaluations for command in repeating(results, row))
        self.commands = list(dict.fromkeys(str(command) for command in commands if command))
        measured = {row["key"]: results.measured(row) for row in results.evaluations}
        self.attackers = [
            tables.attackers(results, row, measured[row["key"]]) for row in results.evaluations if row["attackers"]
        ]
        self.summary, self.flags = tables.summary(results, results.evaluations), tables.flags(results.evaluations)
        self.groups = tables.groups(results, results.evaluations)
        self.provenance = tables.provenance(
            results, results.evaluations, [r for rows in measured.values() for r in rows]
        )

    def matrices(self, narrow: bool = False) -> Iterator[Figure]:
        for objective in self.results.objectives.values():
            rows = matrix.best_first(self.results.of_objective(objective))
            for part in matrix.parts(rows, matrix.IN_COLUMN if narrow else matrix.ON_SCREEN).values():
                yield matrix.draw(self.results, objective, part, narrow)

    def add_pictures(self, count: int, names: bool) -> None:
        for row in self.results.evaluations:
            if row["role"] == "hide":
                title = f"{row['name']}: {row['target']}"
                try:
                    self.galleries.append((title, gallery.as_html(self.results, row, count, names), ""))
                except gallery.NoPictures as reason:
                    self.galleries.append((title, None, str(reason)))

    def files(self) -> Iterator[tuple[str, str, str]]:
        """Each table and figure: a name, a suffix and the content."""
        for table in [
            self.summary,
            *(table for *_, table in self.frontiers),
            *self.attackers,
            self.flags,
            *filter(lambda one: one.rows, [self.groups, *self.exposed]),
        ]:
            yield from ((table.title, suffix, write(table)) for suffix, (_, write) in FORMATS.items())
        for plots, table in self.frontiers:
            for plot in plots:
                yield table.title + " papers" * plot.papers, "svg", frontier_chart.draw(plot, narrow=True).svg()
        yield from ((figure.title, "svg", figure.svg()) for figure in self.matrices(narrow=True))


def write(
    out: Path,
    store: str | Path | None,
    dataset: str | None = None,
    images: int = 0,
    export: Path | None = None,
    names: bool = False,
) -> list[Path]:
    """Returns the files that it wrote."""
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{out}: the report is an .html file. For CSV, Markdown, LaTeX and SVG, add --export DIR")
    settings = _settings(store, printable(dataset))
    for results in () if names else settings:
        remove_names(results)
    chapters = [Chapter(results) for results in settings]
    for chapter in chapters if names else ():
        rows = chapter.results.evaluations
        chapter.exposed = [table for row in rows for table in tables.exposed(chapter.results, row)]
    for chapter in chapters if images else ():
        chapter.add_pictures(images, names)
    contents = {out: _page(chapters)}
    for chapter in chapters if export else ():
        assert export is not None
        folder = export / f"{file_stem(chapter.results.setting['dataset'])}-{chapter.results.setting['key'][:8]}"
        for title, suffix, content in chapter.files():
            paths = (folder / f"{file_stem(title)}{f'-{n}' * (n > 1)}.{suffix}" for n in range(1, len(contents) + 2))
            contents[next(path for path in paths if path not in contents)] = content
    return write_all(contents, private=list(contents) if names else [out] if images else [])


def _settings(store: str | Path | None, dataset: str | None) -> list[SettingResults]:
    if not (settings := SettingResults.every(Reader(store)) if has_store(store) else []):
        raise InputError(f"{store_path(store)} holds no results yet. Try: {first_command(store)}")
    chosen = [one for one in settings if dataset is None or one.setting["dataset"].casefold() == dataset.casefold()]
    if not chosen:
        raise unknown("stored dataset", dataset or "", {one.setting["dataset"] for one in settings})
    return chosen


def _page(chapters: list[Chapter]) -> str:
    return pages.filled(
        "report.html",
        chapters=chapters,
        style=resources.files(__package__).joinpath("style.css").read_text(),
        wording=wording,
        frontier=frontier_chart.draw,
        version=importlib.metadata.version("privplat"),
        today=datetime.now(UTC).date(),
    )
