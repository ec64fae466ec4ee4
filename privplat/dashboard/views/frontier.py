import streamlit as st

from privplat.dashboard import tables, widgets, wording
from privplat.dashboard.board import UNDEFENDED, Board
from privplat.dashboard.charts import frontier as chart
from privplat.dashboard.frontier import SCORE, Axis, Frontier
from privplat.errors import some

ATTACKERS = {"strongest": "Strongest", "papers": "The papers'"}


def show(board: Board) -> None:
    headline = st.container()
    columns = st.columns([3, 2, 3, 2, 3], vertical_alignment="bottom")
    x, y = _axis(board, "x", "Horizontal", columns[:2]), _axis(board, "y", "Vertical", columns[2:4])
    with columns[4]:
        papers = widgets.switch("Attackers", "attackers", ATTACKERS, show_label=True) == "papers"
    goals = {axis.goal.role: axis.goal for axis in (x, y)}
    if len(goals) == 2:
        advice = wording.advice(board, goals["hide"], goals["keep"])
        with headline:
            widgets.note(advice.why, headline=": ".join(filter(None, [advice.headline, advice.defense])))

    frontier = Frontier(board, x, y, papers)
    for warning in frontier.warnings:
        widgets.note(warning, "warning")
    if frontier.points:
        key = f"frontier-{st.session_state.get('visits', 0)}"
        widgets.chart(chart.draw(board, frontier), key, on_select=lambda: _open(key))
        widgets.table(tables.frontier(board, frontier), "points")
        widgets.remark("Click a point to see that defense in detail.")
    for place, axis in enumerate(frontier.axes if papers else ()):
        if fixed := [point.name for point in frontier.points if point.stand_ins[place]]:
            widgets.note(f"No paper's attacker ran on {axis.goal.target} of {some(fixed)}: the strongest stands in.")
    if UNDEFENDED not in board.defenses:
        widgets.remark(f"Add --defense {UNDEFENDED} to the study to draw the undefended lines.")


def _axis(board: Board, key: str, label: str, columns: list[st.delta_generator.DeltaGenerator]) -> Axis:
    goals = list(board.goals.values())
    if key == "y":
        goals = sorted(goals[1:] + goals[:1], key=lambda goal: goal.role != "keep")
    with columns[0]:
        goal = board.goals[widgets.choose(label, key, {goal.key: str(goal) for goal in goals})]
    measures = [SCORE, *board.metrics(goal)]
    if key == "y" and len(goals) == 1:
        measures = measures[1:] + measures[:1]
    with columns[1]:
        return Axis(board, goal, widgets.choose("Measure", f"{key}_measure", {name: name for name in measures}))


def _open(key: str) -> None:
    if picked := st.session_state[key]["selection"].get(chart.PICK):
        widgets.go(page="defense", defense=picked[0]["defense"], target=st.session_state["x"])
        # A new chart on return, so that the same point can be clicked again.
        st.session_state["visits"] = st.session_state.get("visits", 0) + 1
