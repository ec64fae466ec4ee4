"""Streamlit's parts, with every choice kept in the URL.

Streamlit reads most strings as Markdown, so users' text goes only to a select box, to `st.code`, or
escaped to `st.html`.
"""

import html
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import resources
from typing import Any

import streamlit as st

from privplat.dashboard.charts.style import COLUMN, Figure
from privplat.dashboard.formats import FORMATS, Table, file_stem
from privplat.errors import printable
from privplat.storage.results import Objective

MOST_ROWS = 200
OPENED, _SHOWN, _ADDRESS = "opened", "shown", "address"
_PAGE = """
[data-testid="stMainBlockContainer"] { max-width: 1240px; padding: 1.6rem 2.5rem; }
[data-testid="stHeader"] { background: none; pointer-events: none; }
[data-testid="stHeader"] button { pointer-events: auto; }
[data-testid="stToolbar"] { pointer-events: none; }
[data-testid="stDownloadButton"] button { min-height: 0; opacity: 0.75; }
[data-testid="stVegaLiteChart"] svg.marks { max-width: 100%; height: auto; }
"""


def start() -> None:
    st.session_state[_SHOWN], st.session_state[_ADDRESS] = {}, st.query_params.to_dict()
    st.html(f"<style>{resources.files(__package__).joinpath('style.css').read_text()}{_PAGE}</style>")


def go(**parameters: str) -> None:
    """Each write to the URL is a step for the browser's Back, so there is one for each thing that the user does.

    It spells out the choices that were shown, so that a link means the same after later runs.
    """
    # If the URL has moved, Back was pressed, and a widget that still held its old value only seems to have changed.
    if st.query_params.to_dict() == st.session_state[_ADDRESS]:
        st.query_params.update(st.session_state[_SHOWN] | parameters)


def choose(label: str, key: str, options: Mapping[str, str], **more: Any) -> str:
    """`options` has the name to show for each value. The first is the default."""
    st.selectbox(label, list(options), format_func=options.__getitem__, **more, **_bound(key, options))
    return st.session_state[key]


def pick(label: str, key: str, objectives: Mapping[str, Objective]) -> Objective:
    return objectives[choose(label, key, {value: str(one) for value, one in objectives.items()})]


def switch(label: str, key: str, options: Mapping[str, str], show_label: bool = False) -> str:
    """Like `choose`, for a few options whose names are our own."""
    visibility: Any = "visible" if show_label else "collapsed"
    bound = _bound(key, options)
    st.segmented_control(
        label, list(options), required=True, format_func=options.__getitem__, label_visibility=visibility, **bound
    )
    return st.session_state[key]


def _bound(key: str, options: Mapping[str, str]) -> dict[str, Any]:
    """The URL decides."""
    asked = st.query_params.get(key)
    # Within a session, one choice often changes what the next can be. In a link that is just opened, it is stale.
    if asked is not None and asked not in options and OPENED not in st.session_state:
        note(f"The store holds no {asked}, which this link asks for. Something else is shown instead.", "warning")
    value = asked if asked is not None and asked in options else next(iter(options))
    st.session_state[key] = st.session_state[_SHOWN][key] = value
    return {"key": key, "on_change": lambda: go(**{key: st.session_state[key]})}


def title(text: str) -> None:
    st.html(f'<h2 class="pp-title">{html.escape(text)}</h2>')


def note(text: str, kind: str = "", headline: str = "") -> None:
    start = f"<b>{html.escape(headline)}</b><br>" if headline else ""
    st.html(f'<div class="pp-note {kind}">{start}{html.escape(printable(text))}</div>')


def remark(text: str) -> None:
    st.html(f'<p class="pp-faint">{html.escape(text)}</p>')


def table(content: Table, key: str) -> None:
    hidden = len(content.rows) - MOST_ROWS
    notes = [f"{hidden} more rows are in the downloads."] * (hidden > 0) + list(content.notes)
    st.html(Table(content.title, content.header, content.rows[:MOST_ROWS], notes).html())
    with st.container(horizontal=True):
        for suffix, (name, write) in FORMATS.items():
            _download(name, partial(write, content), f"{file_stem(content.title)}.{suffix}", f"{key}-{suffix}")


def chart(figure: Figure, key: str, exports: Mapping[str, Callable[[], Figure]] | None = None, **options: Any) -> None:
    """`exports` draw it for a paper, by their buttons' names, if it is too wide for one as it is."""

    def svg(draw: Callable[[], Figure]) -> str:
        return draw().svg()

    st.vega_lite_chart(figure.spec, theme=None, key=key, width="content", **options)
    with st.container(horizontal=True):
        for name, draw in (exports or {"SVG": lambda: figure}).items():
            _download(name, partial(svg, draw), f"{file_stem(figure.title + name[3:])}.svg", f"{key}-{name}")


def charts(figures: Sequence[Figure], key: str) -> None:
    """As many abreast as fit."""
    with st.container(horizontal=True, gap="medium"):
        for number, figure in enumerate(figures):
            with st.container(width=COLUMN - 20):
                chart(figure, f"{key}-{number}")


def _download(name: str, make: Callable[[], str], file: str, key: str) -> None:
    st.download_button(name, make, file, key=key, on_click="ignore", type="tertiary", icon=":material/download:")
