import json

import streamlit as st

from privplat.conclusion.commands import repeating
from privplat.conclusion.sentences import sentence
from privplat.dashboard import gallery, tables, widgets
from privplat.dashboard.charts import details
from privplat.storage.queries import Row
from privplat.storage.results import UNDEFENDED, SettingResults

PICTURES = 6


def show(results: SettingResults) -> None:
    columns = st.columns([3, 2, 3])
    with columns[0]:
        names = sorted(results.defenses, key=lambda name: name == UNDEFENDED)
        rows = results.of_defense(widgets.choose("Defense", "defense", {name: name for name in names}))
    with columns[1]:
        objective = widgets.pick("Target", "target", {row["objective"].key: row["objective"] for row in rows})
    row = results.of_objective(objective)[rows[0]["name"]]
    finished = [one["attack"] for one in row["attackers"] if one["score"] is not None]
    with columns[2]:
        choices = {"strongest": "the strongest"} | {name: name for name in finished}
        attack = widgets.choose("Attack, for the charts", "attack", choices)
    attack = attack if attack in finished else row["attack"]

    widgets.note(sentence(results, row), "warning" if row["verdict"] in ("leak", "inconclusive") else "")
    widgets.table(tables.summary(results, rows), "summary")
    if (flags := tables.flags(rows)).rows:
        widgets.table(flags, "flags")
    if (groups := tables.groups(results, rows)).rows:
        widgets.title(groups.title)
        widgets.table(groups, "groups")
    if len(results.members) > 1:
        widgets.remark(f"The names, pictures and curves below are those of seed {row['seed']}, the worst.")
    try:
        pictures = gallery.as_html(results, row, PICTURES)
    except gallery.NoPictures as reason:
        widgets.remark(str(reason))
    else:
        widgets.title("What the attacker saw, worst leaks first" if row["role"] == "hide" else "What was released")
        st.html(pictures)
    if exposed := tables.exposed(results, row):
        with st.expander("The most exposed subjects and files"):
            for number, table in enumerate(exposed):
                widgets.table(table, f"exposed-{number}")

    measured = results.measured(row)
    widgets.title(f"Attacks on {row['target']}")
    widgets.table(tables.attackers(results, row, measured), "attackers")
    widgets.charts([*details.growth(row), *filter(None, [details.against_data(row)])], "data")
    _before_and_after(results, row, [result for result in measured if result["attack"] == attack])
    with results.reader.record(row["key"]) as record:
        curves = record.curves + next((one.curves for one in record.attempts if one.attack == attack), [])
    if figures := details.training(curves):
        widgets.title("Training")
        widgets.charts(figures, "training")

    widgets.title("How it was made")
    for command in repeating(results, row):
        if command:
            st.code(str(command), "bash", wrap_lines=True)
        else:
            widgets.remark("Some of it was run from Python, with objects that no command can name.")
    widgets.table(tables.provenance(results, [row], measured), "provenance")


def _before_and_after(results: SettingResults, row: Row, measured: list[Row]) -> None:
    measured = [result for result in measured if result["table"] is not None]
    if not measured:
        return
    attack, others = measured[0]["attack"], results.of_objective(row["objective"]).values()
    widgets.title(f"Before and after, by {attack}")
    before: dict[str, Row] = {}
    # A defense's own control, which has its models, comes before the plain one.
    single = [one for one in others if len(one["chain"]) == 1]
    alone = {(link["name"], link["variant"]): one for one in reversed(single) for link in one["chain"]}
    undefended = next((one for one in others if one["name"] == results.baseline(row["name"])), None)
    for control in (alone.get((row["chain"][0]["name"], "off")), undefended):
        if control and control is not row and control["attack"] and not before:
            same = any(one["attack"] == attack and one["score"] is not None for one in control["attackers"])
            theirs = attack if same else control["attack"]
            before = {one["metric"]: one for one in results.reader.results(control["key"]) if one["attack"] == theirs}
            if not same:
                widgets.remark(f"That attack did not run on undefended data, so {theirs} stands in.")
    if not before and row["defense"] != UNDEFENDED and row["name"] not in results.baselines and results.setting["size"]:
        widgets.remark(f"Add --defense {UNDEFENDED} to the study to see these before the defense too.")
    groups = []
    for result in measured:
        earlier = before.get(result["metric"], {}).get("table")
        both = ({} if earlier is None else {"undefended": earlier}) | {"released": result["table"]}
        groups.append(drawn := details.of_metric(result["metric"], both))
        if not drawn:
            st.code(json.dumps({result["metric"]: both}, indent=1, ensure_ascii=False), "json", height=240)
    # Pairs go first, so that before and after stand abreast.
    widgets.charts([figure for group in sorted(groups, key=len, reverse=True) for figure in group], "metric")
