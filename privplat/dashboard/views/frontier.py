import streamlit as st

from privplat.dashboard import tables, widgets, wording
from privplat.dashboard.charts import frontier as chart
from privplat.dashboard.frontier import SCORE, Axis, Frontier
from privplat.dashboard.results import UNDEFENDED, SettingResults
from privplat.errors import some

ATTACKERS = {"strongest": "Strongest", "papers": "The papers'"}


def show(results: SettingResults) -> None:
    headline = st.container()
    columns = st.columns([3, 2, 3, 2, 3], vertical_alignment="bottom")
    x, y = _axis(results, "x", "Horizontal", columns[:2]), _axis(results, "y", "Vertical", columns[2:4])
    with columns[4]:
        papers = widgets.switch("Attackers", "attackers", ATTACKERS, show_label=True) == "papers"
    objectives = {axis.objective.role: axis.objective for axis in (x, y)}
    if len(objectives) == 2:
        advice = wording.advice(results, objectives["hide"], objectives["keep"])
        with headline:
            widgets.note(advice.why, headline=": ".join(filter(None, [advice.headline, advice.defense])))

    frontier = Frontier(results, x, y, papers)
    for warning in frontier.warnings:
        widgets.note(warning, "warning")
    if frontier.points:
        key = f"frontier-{st.session_state.get('visits', 0)}"
        widgets.chart(chart.draw(frontier.plot), key, on_select=lambda: _open(key))
        widgets.table(tables.frontier(results, frontier), "points")
        widgets.remark("Click a point to see that defense in detail.")
    for place, axis in enumerate(frontier.axes if papers else ()):
        if fixed := some([point.name for point in frontier.points if point.stand_ins[place]]):
            widgets.note(f"No paper's attacker ran on {axis.objective.target} of {fixed}: the strongest stands in.")
    if UNDEFENDED not in results.defenses:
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
