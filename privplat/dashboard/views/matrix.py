from collections.abc import Sequence
from functools import partial

import streamlit as st

from privplat.dashboard import tables, widgets
from privplat.dashboard.charts import matrix
from privplat.storage.queries import Row
from privplat.storage.results import SettingResults


def show(results: SettingResults) -> None:
    left, right = st.columns(2)
    with left:
        objective = widgets.pick("Target", "target", results.objectives)
    rows: Sequence[Row] = matrix.best_first(results.of_objective(objective))
    if len(parts := matrix.parts(rows, matrix.ON_SCREEN)) > 1:
        with right:
            places = {name.partition(" ")[0]: name for name in parts}
            rows = parts[places[widgets.choose("Defenses, best first", "from", places)]]
    narrow = matrix.parts(rows, matrix.IN_COLUMN)
    exports = {
        "SVG" + f", columns {name}" * (len(narrow) > 1): partial(matrix.draw, results, objective, own, narrow=True)
        for name, own in narrow.items()
    }
    widgets.chart(matrix.draw(results, objective, rows), "heat", exports)
    widgets.table(tables.summary(results, rows), "summary")
    if (groups := tables.groups(results, rows)).rows:
        widgets.title(groups.title)
        widgets.table(groups, "groups")
    if (flags := tables.flags(rows)).rows:
        widgets.title("Flags")
        widgets.table(flags, "flags")
