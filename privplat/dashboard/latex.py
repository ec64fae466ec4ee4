"""A table in LaTeX that fits a page's text width. It needs the booktabs package, and compiles with pdflatex."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

LINE = 90
"""About how many letters of \\scriptsize fill the 345 pt of a standard article."""
MOST_LINES = 54
_GAP, _LONGEST_WORD = 1.6, 12
_SIGNS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': "''",
    "…": r"\ldots{}",
    **{sign: f"${name}$" for sign, name in {"±": r"\pm", "≤": r"\leq", "≥": r"\geq"}.items()},
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # At the start of a row, they would be read as options.
}


def table(header: Sequence[str], rows: Sequence[Sequence[str]], notes: Sequence[str]) -> str:
    """One that is too wide or too long goes on in further tables, which repeat the header and the rows' names."""
    columns = list(zip(header, *rows, strict=True))
    least = [max((_length(piece) for cell in column for piece in _pieces(cell)), default=1) + 1 for column in columns]
    keys = 1 if len(set(columns[0])) == len(columns[0]) else min(2, len(columns))
    parts = []
    for group in _abreast(least, keys):
        widths = _widths([least[n] for n in group], [max(map(_length, columns[n])) + 1 for n in group])
        head, *body = zip(*(columns[n] for n in group), strict=True)
        parts += [_tabular(head, page, widths) for page in _pages(body, widths)]
    parts += [rf"\noindent\raggedright {_cell(note)}\par" for note in notes]
    return "\n".join([r"{\scriptsize\setlength{\tabcolsep}{3pt}", *parts, "}", ""])


def _length(words: str) -> float:
    return sum(1.9 if sign in "mMW@%&" else 1.6 if sign.isupper() or sign in "w<>=+#" else 1 for sign in words)


def _abreast(least: Sequence[float], keys: int) -> list[list[int]]:
    groups = [[*range(keys)]]
    for column in range(keys, len(least)):
        if sum(least[n] + _GAP for n in [*groups[-1], column]) > LINE:
            groups.append([*range(keys)])
        groups[-1].append(column)
    return groups


def _widths(least: Sequence[float], whole: Sequence[float]) -> list[float]:
    """In letters. What is spare goes to the columns whose cells would otherwise be broken most."""
    lacking = [min(LINE / 2, max(0, want - have)) for have, want in zip(least, whole, strict=True)]
    share = min(1, max(0, LINE - sum(least) - _GAP * len(least)) / max(1, sum(lacking)))
    return [have + share * more for have, more in zip(least, lacking, strict=True)]


def _pages(rows: Sequence[Sequence[str]], widths: Sequence[float]) -> list[list[Sequence[str]]]:
    pages: list[list[Sequence[str]]] = [[]]
    lines = 0
    for row in rows:
        height = 1 + int(
            max(1.3 * len(cell) / width if len(cell) >= width else 0 for cell, width in zip(row, widths, strict=True))
        )
        if (lines := lines + height) > MOST_LINES and pages[-1]:
            pages.append([])
            lines = height
        pages[-1].append(row)
    return pages


def _tabular(head: Sequence[str], rows: Sequence[Sequence[str]], widths: Sequence[float]) -> str:
    def line(cells: Sequence[str]) -> str:
        return " & ".join(rf"\raggedright {_cell(cell)}" for cell in cells) + r" \tabularnewline"

    layout = "".join(rf"p{{{width / LINE:.3f}\linewidth}}" for width in widths)
    start, end = rf"\noindent\begin{{tabular}}{{@{{}}{layout}@{{}}}}", r"\end{tabular}\par\medskip"
    return "\n".join([start, r"\toprule", line(head), r"\midrule", *map(line, rows), r"\bottomrule", end])


def _cell(words: str) -> str:
    def escaped(word: str) -> str:
        return r"\allowbreak{}".join("".join(_SIGNS.get(sign, sign) for sign in piece) for piece in _pieces(word))

    return " ".join(map(escaped, words.split()))


def _pieces(words: str) -> Iterator[str]:
    """What a line cannot be broken within."""
    for word in "".join(map(_printable, words)).split():
        for part in re.findall(r"[^:,+=_/]+[:,+=_/]*|[:,+=_/]+", word) if len(word) > _LONGEST_WORD else [word]:
            yield from (part[start : start + _LONGEST_WORD] for start in range(0, len(part), _LONGEST_WORD))


def _printable(sign: str) -> str:
    """pdflatex stops at a letter that its fonts lack, so that is written as its code point."""
    latin = sign < "\u0100" and unicodedata.normalize("NFD", sign)[0].isascii()
    return (
        sign
        if sign in _SIGNS or sign == "ß" or (latin and (sign.isprintable() or sign.isspace()))
        else f"<U+{ord(sign):04X}>"
    )
