import streamlit as st

from privplat.dashboard import tables, widgets
from privplat.dashboard.board import Board
from privplat.dashboard.charts import details


def show(board: Board) -> None:
    names = list(dict.fromkeys(row["name"] for row in board.evaluations if row["score"] is not None))
    if len(names) < 2:
        widgets.note("A comparison needs two defenses with results on this data.")
        return
    left, right = st.columns(2)
    with left:
        first = widgets.choose("First", "first", {name: name for name in names})
    with right:
        second = widgets.choose("Second", "second", {name: name for name in names if name != first})
    ours, theirs = ({row["goal"].key: row["key"] for row in board.of_defense(name)} for name in (first, second))
    rows = board.reader.differences([(ours[goal], theirs[goal]) for goal in ours if goal in theirs])
    if not rows:
        widgets.note("These two have no scored target in common.")
        return
    widgets.table(tables.differences(board, rows, first, second), "differences")
    figures = []
    for row in rows:
        lines = [row | {"name": "each one's strongest"}, *(one | {"name": one["attack"]} for one in row["attackers"])]
        what = "Leakage" if row["role"] == "hide" else "Utility"
        figures.append(details.differences(lines, f"{what} of {row['target']}", first, second))
    widgets.charts(figures, "difference")
