"""The frame around the pages: which store, which page, which data."""

from collections import Counter

import pandas  # noqa: F401  (Altair looks into it, and fails while another thread is still importing it.)
import streamlit as st

from privplat import text
from privplat.dashboard import widgets
from privplat.dashboard.charts.style import shortened
from privplat.dashboard.views import compare, conclusion, defense, frontier, matrix, runs
from privplat.errors import PrivplatError
from privplat.storage.queries import Row
from privplat.storage.reader import Reader
from privplat.storage.results import SettingResults
from privplat.storage.store import has_store, store_path

PAGES = {
    "conclusion": conclusion.show,
    "frontier": frontier.show,
    "matrix": matrix.show,
    "defense": defense.show,
    "compare": compare.show,
}
KEY_LENGTH = 12


def main() -> None:
    st.set_page_config("privplat", layout="wide")
    widgets.start()
    try:
        _page()
    except PrivplatError as error:
        widgets.note(str(error), "warning")
    st.session_state[widgets.OPENED] = True


def _page() -> None:
    with (bar := st.container(horizontal=True, vertical_alignment="center", gap="medium")):
        st.html('<b class="pp-brand">privplat</b>', width="content")
        page = widgets.switch("Page", "page", {name: name.capitalize() for name in [*PAGES, "runs"]})
    if not has_store(None):
        runs.show_empty(store_path(None))
        return
    reader = Reader(None)
    settings = {setting["key"][:KEY_LENGTH]: setting for setting in reader.settings()}
    if page == "runs" or not settings:
        runs.show(reader, empty=not settings)
        return
    with bar:
        chosen = widgets.choose("Dataset", "data", _names(settings), label_visibility="collapsed")
    results = SettingResults(reader, settings[chosen])
    if len(settings) > 1:
        widgets.remark(
            f"The store holds {len(settings)} combinations of data, size and split. They do not compare, so only the "
            "chosen one is shown."
        )
    for note in results.setting["notes"] * (page != "conclusion"):  # That page has them itself.
        widgets.note(note, "warning")
    PAGES[page](results)


def _names(settings: dict[str, Row]) -> dict[str, str]:
    """Short enough for the box. The fingerprint is there only to tell two apart."""

    def name(one: Row) -> str:
        size, folds = [f"{one['size']} px"] * bool(one["size"]), [f"{one['folds']} folds"] * (one["folds"] > 1)
        return ", ".join([shortened(one["dataset"], 26), *size, one["split"], *folds, text.seeds_of(one)])

    names = {key: name(one) for key, one in settings.items()}
    twins = Counter(names.values())
    return {key: f"{settings[key]['fingerprint'][:6]}: " * (twins[own] > 1) + own for key, own in names.items()}
