import streamlit as st

from privplat.dashboard import tables, widgets
from privplat.dashboard.charts import frontier as chart
from privplat.dashboard.frontier import SCORE, Axis, Frontier
from privplat.storage.results import UNDEFENDED, SettingResults

ATTACKERS = {"strongest": "Strongest", "papers": "The papers'"}


def show(results: SettingResults) -> None:
    columns = st.columns([3, 2, 3, 2, 3], vertical_alignment="bottom")
    x, y = _axis(results, "x", "Horizontal", columns[:2]), _axis(results, "y", "Vertical", columns[2:4])
    with columns[4]:
        papers = widgets.switch("Attackers", "attackers", ATTACKERS, show_label=True) == "papers"
    frontier = Frontier(results, x, y, papers)
    if not frontier.points:
        widgets.note(" ".join(frontier.warnings), "warning")
    else:
        key = f"frontier-{st.session_state.get('visits', 0)}"
        widgets.chart(
            chart.draw(frontier.plot),
            key,
            {"SVG": lambda: chart.draw(frontier.plot, narrow=True)},
            on_select=lambda: _open(key),
        )
        widgets.table(tables.frontier(results, frontier), "points")
        widgets.remark("Click a point to see that defense in detail.")
    if not results.baselines and UNDEFENDED not in results.defenses and results.setting["size"]:
        widgets.remark(f"Add --defense {UNDEFENDED} to the study to draw the undefended lines.")


def _axis(results: SettingResults, key: str, label: str, columns: list[st.delta_generator.DeltaGenerator]) -> Axis:
    objectives = list(results.objectives.values())
    if key == "y":
        objectives = sorted(objectives[1:] + objectives[:1], key=lambda objective: objective.role != "keep")
    with columns[0]:
        objective = widgets.pick(label, key, {one.key: one for one in objectives})
    measures = [SCORE, *results.metrics(objective)]
    if key == "y" and len(objectives) == 1:
        measures = measures[1:] + measures[:1]
    with columns[1]:
        return Axis(results, objective, widgets.choose("Measure", f"{key}_measure", {name: name for name in measures}))


def _open(key: str) -> None:
    if picked := st.session_state[key]["selection"].get(chart.PICK):
        widgets.go(page="defense", defense=picked[0]["defense"], target=st.session_state["x"])
        # A new chart on return, so that the same point can be clicked again.
        st.session_state["visits"] = st.session_state.get("visits", 0) + 1
