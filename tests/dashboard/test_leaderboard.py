import tomllib
from importlib import resources

from conftest import evaluate, scores

from privplat.dashboard.leaderboard import Standing
from privplat.storage.reader import Reader


def test_a_column_takes_the_attackers_that_it_names_and_no_others():
    study = tomllib.loads(resources.files("privplat").joinpath("studies/faces.toml").read_text())
    attacks = [f"attribute:purified,by=jpeg,strength={strength}" for strength in (75, 750)]

    def cells(defense, attack):
        (summary,) = evaluate(defense=defense, attack=attack, hide="eye", folds=1, store="s").summary
        reader = Reader("s")
        columns = [column | {"target": "eye"} for column in study["columns"] if "by" in column]
        named = study | {"name": "faces", "columns": columns, "fixed": {"hide": ["eye"], "keep": []}}
        table = Standing(reader, reader.settings()[0], named).table()
        (line,) = (line for line in table.rows if line[0] == defense)
        return [cell and cell.value for cell in line[1:-1]], max(0, *scores(summary).values())

    found, score = cells("none", attacks[0])
    assert found == [None, score, None]
    assert cells("blur", attacks[1])[0] == [None, None, None]
