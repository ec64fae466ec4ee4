import streamlit as st

from privplat.dashboard import tables, widgets
from privplat.dashboard.board import Board
from privplat.dashboard.charts import matrix

ROWS = 40


def show(board: Board) -> None:
    left, right = st.columns(2)
    with left:
        goal = board.goals[widgets.choose("Target", "target", {key: str(goal) for key, goal in board.goals.items()})]
    rows = matrix.best_first(board.of_goal(goal).values())
    if len(rows) > ROWS:
        parts = {
            str(start + 1): f"{start + 1} to {min(start + ROWS, len(rows))}" for start in range(0, len(rows), ROWS)
        }
        with right:
            rows = rows[int(widgets.choose("Defenses, best first", "from", parts)) - 1 :][:ROWS]
    with st.container(key="matrix"):
        widgets.chart(matrix.draw(board, goal, rows), "heat")
    widgets.table(tables.summary(board, rows), "summary")
    if (flags := tables.flags(rows)).rows:
        widgets.title("Flags")
        widgets.table(flags, "flags")
