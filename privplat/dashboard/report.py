"""One HTML page that needs no network, and the same tables and figures as files."""

import importlib.metadata
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib import resources
from itertools import islice, product
from pathlib import Path

import jinja2

from privplat import text
from privplat.dashboard import gallery, tables, wording
from privplat.dashboard.board import Board
from privplat.dashboard.charts import frontier as frontier_chart
from privplat.dashboard.charts import matrix
from privplat.dashboard.charts.style import Figure
from privplat.dashboard.formats import FORMATS, Table, file_stem, write_all
from privplat.dashboard.frontier import Axis, Frontier
from privplat.errors import InputError, printable, unknown
from privplat.storage.reader import Reader
from privplat.storage.store import has_store, store_path

MOST_FRONTIERS = 12


@dataclass
class Chapter:
    """Of one setting."""

    board: Board
    frontiers: list[tuple[wording.Advice, list[Figure], Table]] = field(default_factory=list)
    matrices: list[Figure] = field(default_factory=list)
    attackers: list[Table] = field(default_factory=list)
    galleries: list[tuple[str, str | None, str]] = field(default_factory=list)

    def __post_init__(self) -> None:
        board = self.board
        hidden, kept = ([goal for goal in board.goals.values() if goal.role == role] for role in ("hide", "keep"))
        for goals in islice(product(hidden, kept), MOST_FRONTIERS):
            x, y = (Axis(board, goal) for goal in goals)
            if (strongest := Frontier(board, x, y)).points:
                views = [strongest] + [Frontier(board, x, y, papers=True)] * any(p.papers for p in strongest.points)
                figures = [frontier_chart.draw(board, view) for view in views]
                self.frontiers.append((wording.advice(board, *goals), figures, tables.frontier(board, strongest)))
        self.matrices = [
            matrix.draw(board, goal, matrix.best_first(board.of_goal(goal).values())) for goal in hidden + kept
        ]
        results = {row["key"]: board.reader.results(row["key"]) for row in board.evaluations}
        self.attackers = [
            tables.attackers(board, row, results[row["key"]]) for row in board.evaluations if row["attackers"]
        ]
        self.summary, self.flags = tables.summary(board, board.evaluations), tables.flags(board.evaluations)
        self.provenance = tables.provenance(board, board.evaluations, [r for rows in results.values() for r in rows])

    def add_pictures(self, count: int) -> None:
        for row in self.board.evaluations:
            if row["role"] == "hide":
                try:
                    self.galleries.append(
                        (f"{row['name']}: {row['target']}", gallery.as_html(self.board, row, count), "")
                    )
                except gallery.NoPictures as reason:
                    self.galleries.append((f"{row['name']}: {row['target']}", None, str(reason)))

    def files(self) -> Iterator[tuple[str, str, str]]:
        """Each table and figure: a name, a suffix and the content."""
        for table in [self.summary, *(table for *_, table in self.frontiers), *self.attackers, self.flags]:
            yield from ((table.title, suffix, write(table)) for suffix, (_, write) in FORMATS.items())
        for _, figures, table in self.frontiers:
            yield from (
                (table.title + end, "svg", one.svg()) for one, end in zip(figures, ["", " papers"], strict=False)
            )
        yield from ((figure.title, "svg", figure.svg()) for figure in self.matrices)


def write(
    out: Path, store: str | Path | None, dataset: str | None = None, images: int = 0, export: Path | None = None
) -> list[Path]:
    """Returns the files that it wrote."""
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{out}: the report is an .html file. For CSV, Markdown, LaTeX and SVG, add --export DIR")
    chapters = [Chapter(board) for board in _boards(store, printable(dataset))]
    for chapter in chapters if images else ():
        chapter.add_pictures(images)
    contents = {out: _page(chapters)}
    for chapter in chapters if export else ():
        assert export is not None
        folder = export / f"{file_stem(chapter.board.setting['dataset'])}-{chapter.board.setting['key'][:8]}"
        for title, suffix, content in chapter.files():
            names = (folder / f"{file_stem(title)}{f'-{n}' * (n > 1)}.{suffix}" for n in range(1, len(contents) + 2))
            contents[next(path for path in names if path not in contents)] = content
    return write_all(contents, private=[out] if images else [])


def _boards(store: str | Path | None, dataset: str | None) -> list[Board]:
    reader = Reader(store) if has_store(store) else None
    if reader is None or not (settings := reader.settings()):
        raise InputError(f"{store_path(store)} holds no results yet. Try: privplat run --defense colorspace:rgb-hsv")
    chosen = [setting for setting in settings if dataset is None or setting["dataset"].casefold() == dataset.casefold()]
    if not chosen:
        raise unknown("stored dataset", dataset or "", {setting["dataset"] for setting in settings})
    return [Board(reader, setting) for setting in chosen]


def _page(chapters: list[Chapter]) -> str:
    files = resources.files(__package__)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return environment.from_string(files.joinpath("report.html").read_text(encoding="utf-8")).render(
        chapters=chapters,
        style=files.joinpath("style.css").read_text(),
        text=text,
        wording=wording,
        version=importlib.metadata.version("privplat"),
        today=datetime.now(UTC).date(),
    )
