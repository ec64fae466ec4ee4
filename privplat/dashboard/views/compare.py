import streamlit as st

from privplat.dashboard import tables, widgets
from privplat.dashboard.board import Board
from privplat.dashboard.charts import details


def show(board: Board) -> None:
    names = list(dict.fromkeys(row["defense"] for row in board.evaluations if row["score"] is not None))
    if len(names) < 2:
        widgets.note("A comparison needs two defenses with results on this data.")
        return
    left, right = st.columns(2)
    with left:
        first = widgets.choose("First", "first", {name: name for name in names})
    with right:
        second = widgets.choose("Second", "second", {name: name for name in names if name != first})
    rows = board.reader.differences(first, second, board.setting["key"])
    widgets.table(tables.differences(board, rows), "differences")
    figures = []
    for row in rows:
        lines = [row | {"name": "each one's strongest"}, *(one | {"name": one["attack"]} for one in row["attackers"])]
        figures.append(
            details.differences(lines, f"{'Leakage' if row['role'] == 'hide' else 'Utility'} of {row['target']}")
        )
    widgets.charts(figures, "difference")
