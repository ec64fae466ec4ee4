from datetime import UTC, datetime
from pathlib import Path

import streamlit as st

from privplat.conclusion.commands import first_command
from privplat.dashboard import widgets
from privplat.dashboard.formats import Table
from privplat.errors import PrivplatError, some
from privplat.storage.queries import Row
from privplat.storage.reader import Reader
from privplat.storage.store import has_store

MOST_RUNS, MOST_FAILURES = 50, 20
REFRESH_SECONDS = 2
SILENT_SECONDS = 600


def show_empty(store: Path) -> None:
    _first_command(store)
    st.fragment(lambda: has_store(store) and st.rerun(), run_every=REFRESH_SECONDS)()


def show(reader: Reader, empty: bool) -> None:
    runs = reader.runs(MOST_RUNS)
    if empty and not any(_state(run) == "running" for run in runs):
        _first_command(reader.path)
    _progress(reader, _signature(runs))
    if runs:
        header = ["run", "started (UTC)", "state", "steps", "failed", "dataset", "defenses", "device"]
        widgets.table(Table("Runs", header, [_line(run) for run in runs]), "runs")
    failures = [(run["id"], failure) for run in runs for failure in run["failures"]]
    if failures:
        widgets.title("Failures")
    for run, failure in failures[:MOST_FAILURES]:
        widgets.note(f"Run {run}: {failure['error']}", "warning")
        with st.expander("Traceback"):
            st.code(failure["trace"], None)
    if len(failures) > MOST_FAILURES:
        widgets.remark(f"And {len(failures) - MOST_FAILURES} earlier ones.")


@st.fragment(run_every=REFRESH_SECONDS)
def _progress(reader: Reader, shown: list[object]) -> None:
    try:
        runs = reader.runs(MOST_RUNS)
    except PrivplatError as error:
        widgets.note(str(error), "warning")
        return
    if _signature(runs) != shown:
        st.rerun()
    for run in runs:
        if _state(run) == "running":
            st.progress(
                min(1.0, run["done"] / max(1, run["planned"])),
                f"Run {run['id']}: {run['done']} of {run['planned']} steps",
            )
            widgets.remark(run["step"])


def _first_command(store: Path) -> None:
    widgets.note(
        f"{store} holds no results. This takes under a minute, on generated images:", headline="Nothing here yet"
    )
    st.code(first_command(store), "bash", wrap_lines=True)


def _state(run: Row) -> str:
    if run["finished"]:
        return f"stopped: {run['stopped']}" if run["stopped"] else "finished"
    silence = (datetime.now(UTC) - datetime.fromisoformat(run["heard"])).total_seconds()
    return "running" if silence < SILENT_SECONDS else "silent: killed, or in a long step"


def _signature(runs: list[Row]) -> list[object]:
    return [(run["id"], _state(run), len(run["failures"])) for run in runs]


def _line(run: Row) -> list[str | int | None]:
    study, state = run["study"], _state(run)
    defenses = ["+".join(one) if isinstance(one, list) else one for one in study["defense"]]
    steps = None if state == "running" else f"{run['done']} of {run['planned']}"
    started = run["started"][:19].replace("T", " ")
    return [
        run["id"],
        started,
        state,
        steps,
        len(run["failures"]) or None,
        study["dataset"],
        some(defenses, 3),
        run["device"],
    ]
