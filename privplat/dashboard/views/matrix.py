import streamlit as st

from privplat.dashboard import tables, widgets
from privplat.dashboard.charts import matrix
from privplat.dashboard.results import SettingResults

ROWS = 40


def show(results: SettingResults) -> None:
    left, right = st.columns(2)
    with left:
        objective = widgets.pick("Target", "target", results.objectives)
    rows = matrix.best_first(results.of_objective(objective))
    if len(rows) > ROWS:
        parts = {
            str(start + 1): f"{start + 1} to {min(start + ROWS, len(rows))}" for start in range(0, len(rows), ROWS)
        }
        with right:
            rows = rows[int(widgets.choose("Defenses, best first", "from", parts)) - 1 :][:ROWS]
    with st.container(key="matrix"):
        widgets.chart(matrix.draw(results, objective, rows), "heat")
    widgets.table(tables.summary(results, rows), "summary")
    if (groups := tables.groups(results, rows)).rows:
        widgets.title(groups.title)
        widgets.table(groups, "groups")
    if (flags := tables.flags(rows)).rows:
        widgets.title("Flags")
        widgets.table(flags, "flags")
