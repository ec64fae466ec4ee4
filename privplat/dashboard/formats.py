"""A table, as HTML, CSV, Markdown or LaTeX. In each of them, a name stays text."""

import csv
import html
import io
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from privplat import text
from privplat.dashboard import latex
from privplat.errors import InputError

_TITLES = {name: name.upper() for name in ("mse", "mae", "psnr", "ssim", "auc", "eer", "tar")} | {
    "knows": "Attacker's knowledge",
    "balanced-accuracy": "Balanced accuracy",
    "macro-f1": "Macro-F1",
    "kappa": "Cohen's kappa",
    "rank-1": "Rank-1 rate",
    "kept labels alone": "Score from the kept labels alone",
    "face masked": "Score with the face masked",
    "first less second": "Difference",
}
_MARKS = dict.fromkeys(map(ord, "▲◆●"))


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float
    digits: int | None = 3
    spread: float | None = None
    """Across seeds."""


Cell = str | int | float | Interval | None


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    notes: Sequence[str] = ()
    titles: Sequence[str] = ()
    """For print, in place of the header's short names."""

    def html(self) -> str:
        def cell(value: Cell) -> str:
            if isinstance(value, Interval):
                shown, _, bounds = _shown(value).partition(" [")
                return f'<td class="pp-number"><span>{shown}</span> <span class="pp-faint">[{bounds}</span></td>'
            if isinstance(value, int | float) or value in text.VERDICTS.values():
                return f'<td class="pp-number"><span>{_shown(value)}</span></td>'
            return f"<td>{breakable(_shown(value))}</td>"

        head = "".join(f"<th>{breakable(name)}</th>" for name in self.header)
        body = "".join(f"<tr>{''.join(map(cell, row))}</tr>" for row in self.rows)
        notes = f'<p class="pp-faint">{html.escape(" ".join(self.notes))}</p>'
        return f'<div class="pp-table"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>{notes}'

    def csv(self) -> str:
        """An interval takes three columns or four, and numbers keep all their digits. The notes fill a last column."""
        columns = [[row[n] for row in self.rows if isinstance(row[n], Interval)] for n in range(len(self.header))]
        wide = [1 + 2 * bool(own) + any(getattr(one, "spread", None) is not None for one in own) for own in columns]

        def cells(value: Cell, count: int) -> list[object]:
            if isinstance(value, Interval):
                return [*(value.value, value.low, value.high, value.spread)[:count]]
            return [text.spreadsheet_cell(_unmarked(value) if isinstance(value, str) else value), *[None] * (count - 1)]

        writer = csv.writer(out := io.StringIO())
        ends = ["", " low", " high", " spread"]
        names = [f"{name}{end}" for name, count in zip(self.header, wide, strict=True) for end in ends[:count]]
        notes = [text.spreadsheet_cell(" ".join(self.notes))] if self.notes else []
        writer.writerow(map(text.spreadsheet_cell, names + ["notes"] * len(notes)))
        writer.writerows([part for parts in map(cells, row, wide) for part in parts] + notes for row in self.rows)
        return out.getvalue()

    def markdown(self) -> str:
        def escaped(name: str) -> str:
            return re.sub(r"([\\`*_\[\]<>|~&$#!@:])", r"\\\1", name).replace("www.", r"www\.")

        head, *body = (f"| {' | '.join(cells)} |" for cells in self._lines(escaped))
        notes = [f"\n{escaped(' '.join(note.split()))}" for note in self.notes]
        return "\n".join([head, "|" + "---|" * len(self.header), *body, *notes, ""])

    def latex(self) -> str:
        titles = [_TITLES.get(name, name[:1].upper() + name[1:]) for name in self.titles or self.header]
        return latex.table(titles, self.plain(), self.notes)

    def plain(self) -> list[list[str]]:
        """The rows, as text for a terminal."""
        return self._lines(str)[1:]

    def _lines(self, escape: Callable[[str], str]) -> list[list[str]]:
        return [
            [escape(" ".join(_unmarked(_shown(cell)).split())) for cell in row] for row in [self.header, *self.rows]
        ]


FORMATS: dict[str, tuple[str, Callable[[Table], str]]] = {
    "csv": ("CSV", Table.csv),
    "md": ("Markdown", Table.markdown),
    "tex": ("LaTeX", Table.latex),
}


def breakable(words: str) -> str:
    """As HTML, in which a long name can go on in the next line."""

    def broken(word: str) -> str:
        return "<wbr>".join(map(html.escape, re.findall(r"[^:,+_/]{1,20}[:,+_/]*|[:,+_/]+", word)))

    return "".join(html.escape(word) if len(word) < 24 else broken(word) for word in re.split(r"(\s+)", words))


def file_stem(title: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-")[:80] or "privplat"


def write_all(contents: Mapping[Path, str], private: Collection[Path] = ()) -> list[Path]:
    for path, content in contents.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if path in private:
                path.touch()
                path.chmod(0o600)
            path.write_text(content, encoding="utf-8", errors="backslashreplace", newline="")
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None
    return list(contents)


def _shown(value: Cell) -> str:
    if isinstance(value, Interval):
        return text.interval(value.value, value.low, value.high, value.digits, value.spread)
    return "" if value is None else text.number(value, 3) if isinstance(value, float) else str(value)


def _unmarked(value: str) -> str:
    return value.translate(_MARKS).strip() if value[:1] in "▲◆●" else value
