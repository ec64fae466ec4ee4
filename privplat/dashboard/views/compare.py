import streamlit as st

from privplat.dashboard import tables, widgets
from privplat.dashboard.charts import details
from privplat.storage.results import Objective, SettingResults


def show(results: SettingResults) -> None:
    names = list(dict.fromkeys(row["name"] for row in results.evaluations if row["score"] is not None))
    if len(names) < 2:
        widgets.note("A comparison needs two defenses with results on this data.")
        return
    left, right = st.columns(2)
    with left:
        first = widgets.choose("First", "first", {name: name for name in names})
    with right:
        second = widgets.choose("Second", "second", {name: name for name in names if name != first})
    ours, theirs = ({row["objective"].key: row for row in results.of_defense(name)} for name in (first, second))
    rows = [row for key in ours if key in theirs for row in results.differences(ours[key], theirs[key])]
    if not rows:
        widgets.note("These two have no scored target in common.")
        return
    widgets.table(tables.differences(results, rows, first, second), "differences")
    figures = []
    for row in rows:
        lines = [row | {"name": "the strongest"}, *(one | {"name": one["attack"]} for one in row["attackers"])]
        figures.append(details.differences(lines, Objective(row["role"], row["target"]).title, first, second))
    widgets.charts(figures, "difference")
