import tomllib
from importlib import resources

from conftest import ROOT, evaluate, scores

import privplat
from privplat.dashboard.charts import frontier
from privplat.dashboard.leaderboard import Stored
from privplat.dashboard.standings import PUBLISHED, Line, Standing, published
from privplat.storage.reader import Reader


def test_a_column_takes_the_attackers_that_it_names_and_no_others():
    study = tomllib.loads(resources.files("privplat").joinpath("studies/faces.toml").read_text())
    attacks = [f"attribute:purified,by=jpeg,strength={strength}" for strength in (75, 750)]

    def cells(defense, attack):
        (summary,) = evaluate(defense=defense, attack=attack, hide="eye", folds=1, store="s").summary
        reader = Reader("s")
        columns = [column | {"target": "eye"} for column in study["columns"] if "by" in column]
        named = study | {"name": "faces", "columns": columns, "fixed": {"hide": ["eye"], "keep": []}}
        table = Stored(reader, reader.settings()[0], named).standing().table()
        (line,) = (line for line in table.rows if line[0] == defense)
        return [cell and cell.value for cell in line[1:-1]], max(0, *scores(summary).values())

    found, score = cells("none", attacks[0])
    assert found == [None, round(score, 4), None]
    assert cells("blur", attacks[1])[0] == [None, None, None]


def test_the_page_and_the_file_are_remade_from_the_published_lines_with_no_store():
    page, *figures = privplat.leaderboard("leaderboard.md")
    assert page.read_text() == (ROOT / "docs" / "leaderboard.md").read_text()
    assert {one.name for one in figures} == {one.name for one in (ROOT / "docs").glob("leaderboard-*.svg")}
    assert privplat.leaderboard("lines.json")[0].read_text() == PUBLISHED.read_text()


def test_a_stores_line_replaces_a_published_one_only_on_the_same_data():
    def standing(*lines, own=False):
        lines = [Line(name, {"sex": (score, 0, 1)}, data) for name, score, data in lines]
        return Standing("faces, version 9", ["sex"], [], {}, lines, lines * own)

    ours, theirs = [("a", 0.1, "X"), ("b", 0.2, "X")], [("a", 0.3, "X"), ("b", 0.4, "Y")]
    table = standing(*ours).joined(standing(*theirs, own=True)).table()
    shown = [(name, cell.value, remarks) for name, cell, remarks in table.rows]
    assert shown == [("b", 0.2, "published; data 1"), ("a", 0.3, "data 1"), ("b", 0.4, "data 2")]
    assert table.notes[1:] == ["Data 1: X", "Data 2: Y"]


def test_a_line_from_another_device_says_so_and_is_still_of_the_same_data():
    def standing(device, *names):
        return Standing("faces", ["sex"], [], {}, [Line(name, {"sex": (0.5, 0, 1)}, "X", device) for name in names])

    ours = standing("cpu", "a", "b")
    assert ours.table().notes[1:] == ["X", "On cpu."]
    table = ours.joined(standing("cuda", "b", "c")).table()
    assert [(row[0], row[-1]) for row in table.rows] == [("a", ""), ("b", "on cuda"), ("c", "on cuda")]
    assert table.notes[1:] == ["X", "On cpu, unless a remark says otherwise."]


def test_a_legend_that_names_one_point_of_a_series_names_the_others_too():
    lines = [Line(f"blur:sigma={n}", {"sex": (0.5, 0.4, 0.6), "smile": (0.5, 0.4, 0.6)}, "X") for n in range(9)]
    scale = next(iter(published()[0].scales.values()))
    ((_, plot),) = Standing("faces", ["sex"], [("sex", "smile")], {"sex": scale, "smile": scale}, lines).plots()
    spec = frontier.draw(plot).spec
    assert [one["series"] for one in spec["datasets"][spec["layer"][-1]["data"]["name"]]] == [
        one.defense for one in lines
    ]
