"""The pages, through Streamlit's AppTest."""

import base64
import hashlib
import html
import io
import json
import re
import shlex
import shutil
import socket
from pathlib import Path

import altair
import numpy as np
import pyarrow as pa
import pytest
from conftest import HOSTILE, cli, evaluate, python, row
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from streamlit.testing.v1 import AppTest

import privplat
from privplat import Attack, PrivplatError
from privplat.dashboard.charts import details
from privplat.dashboard.frontier import Measurement, Point, pareto_set
from privplat.dashboard.server import SCRIPT
from privplat.plugins.datasets.phantom import photograph
from privplat.storage.reader import Reader
from privplat.storage.store import Store

PAGES = ["conclusion", "frontier", "matrix", "defense", "compare", "runs"]


@pytest.fixture
def visit(filled, monkeypatch):
    def visit(store=filled, **address):
        monkeypatch.setenv("PRIVPLAT_STORE", str(store))
        app = AppTest.from_file(SCRIPT, default_timeout=60)
        app.query_params.update({"page": "frontier"} | address)
        assert not app.run().exception
        return app

    return visit


def markup(app):
    return "\n".join(element.proto.body for element in app.get("html")).replace("<wbr>", "")


def charts(app):
    """Each chart's rows, layer by layer. Streamlit sends them beside the specification, as Arrow tables."""
    found = {}
    for element in app.get("vega_lite_chart"):
        spec = json.loads(element.proto.spec)
        rows = {one.name: pa.ipc.open_stream(one.data.data).read_all().to_pylist() for one in element.proto.datasets}
        altair.LayerChart.validate(spec)
        found[" ".join(np.atleast_1d(spec["title"]["text"]))] = [
            rows[(spec | layer)["data"]["name"]] for layer in spec["layer"]
        ]
    return found


def points(app):
    (layers,) = charts(app).values()
    return {point["defense"]: point for point in layers[-1]}


def summaries(store):
    return privplat.summary(store).to_dict("records")


def test_the_frontier_has_one_settings_scores_with_their_intervals_sweeps_and_lines(visit, filled):
    app = visit()
    drawn = points(app)
    assert list(drawn) == ["none", "thumb:side=1", "thumb", "thumb:side=2", "colorspace:rgb-hsv,epochs=2"]
    for name, point in drawn.items():
        for axis, target in (("x", "pixels"), ("y", "eye")):
            stored = row(summaries(filled), defense=name, target=target)
            assert [point[axis + end] for end in ("", "_low", "_high")] == [stored[k] for k in ("score", "low", "high")]
    assert {name: one["order"] for name, one in drawn.items() if one["series"] == "thumb:side=*"} == {
        "thumb:side=1": 1, "thumb": 4, "thumb:side=2": 2,
    }  # fmt: skip
    (layers,) = charts(app).values()
    lines = {title: mark["x"] for mark in layers[0] for title in mark["title"].split(" = ")}
    assert (lines["floor"], lines["undefended"]) == (0, drawn["none"]["x"])
    assert all(point["fill"] < 1 for point in drawn.values()) and "2 combinations of data" in markup(app)


def test_the_switch_moves_points_to_the_papers_attackers_and_into_the_address(visit, filled):
    app = visit()
    strongest = points(app)["thumb"]
    app.button_group(key="attackers").set_value("papers").run()
    papers = points(app)["thumb"]
    decoder = row(
        row(summaries(filled), defense="thumb", target="pixels")["attackers"], attack="inversion:decoder,epochs=2"
    )
    assert papers["x"] == max(0, decoder["score"]) < strongest["x"] == papers["other_x"]
    assert points(visit(**app.query_params)) == points(app)


@pytest.mark.parametrize(
    ("metric", "best", "better"), [("ssim", max, "lower"), ("mse", min, "higher"), ("mae", min, "higher")]
)
def test_any_metric_is_an_axis_and_shows_the_attacker_that_does_best_by_it(visit, filled, metric, best, better):
    app = visit(x_measure=metric, y_measure="macro-f1")
    values = privplat.results(filled).query("defense == 'thumb' and metric == @metric")["value"]
    assert points(app)["thumb"]["x"] == best(values)
    assert f"{metric} ({better} is better)" in app.get("vega_lite_chart")[0].proto.spec


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4))), st.sampled_from([-1, 1]), st.sampled_from([-1, 1]))
def test_the_pareto_set_is_what_nothing_dominates(places, x_sign, y_sign):
    everyone = [
        Point(str(n), tuple(Measurement(v, v, v, "") for v in place), None, False) for n, place in enumerate(places)
    ]
    merits = np.reshape(places, (-1, 2)) * [x_sign, y_sign]
    free = {str(n) for n, own in enumerate(merits) if not ((merits >= own).all(1) & (merits > own).any(1)).any()}
    assert {point.name for point in pareto_set(everyone, x_sign, y_sign)} == free


def test_a_chart_says_only_what_it_draws_under_either_switch(visit):
    def words(**address):
        app = visit(**address)
        title, (layers,) = json.loads(app.get("vega_lite_chart")[0].proto.spec)["title"], charts(app).values()
        return " ".join([title["text"], *title["subtitle"]]), layers, points(app)

    said, _, drawn = words()
    assert "against the strongest attackers" in said and "dashes" not in said
    assert "No ring for those that met fewer attackers: thumb:side=2" in said and not drawn["thumb:side=2"]["pareto"]
    said, layers, drawn = words(attackers="papers")
    assert "the papers' attackers, where they ran" in said and "No paper's attacker ran on eye" in said
    assert next(line["x"] for line in layers[0] if "undefended" in line["title"]) == drawn["none"]["x"]
    evaluate(defense=["none", "thumb"], attack="inversion:linear", store="s", folds=1)
    said, *_ = words(store="s", attackers="papers")
    assert "against the strongest attackers" in said and "dashes" not in said


def test_two_versions_of_a_defense_never_make_one_point_and_a_missing_metric_is_marked(visit):
    def version(gain):
        class Mine(privplat.Defense):
            name = "mine"

            def release(self, images):
                return gain * images[:, :, ::4, ::4].flatten(1)

        return Mine

    evaluate(defense=version(0), attack="inversion:linear", store="s", folds=1)
    evaluate(defense=version(1), attack="attribute:linear", keep="eye", store="s", folds=1)
    page = markup(visit(store="s"))
    assert "run on different versions: mine" in page

    evaluate(defense="thumb", attack="inversion", metric="mse", store="t", folds=1)
    evaluate(defense="thumb", attack="inversion:nearest", store="t", folds=1)
    fills = [points(visit(store="t", x_measure=name, y_measure="score"))["thumb"]["fill"] for name in ("mse", "ssim")]
    app = visit(store="t", page="defense")
    assert fills == [1, 0.1] and ["nearest" in code.value for code in app.code] == [False, True]


def test_the_matrix_tells_a_low_score_from_a_failure_and_from_a_gap(visit, filled):
    ((scored, _, failed, _, blank),) = charts(app := visit(page="matrix")).values()
    assert row(scored, defense="thumb", attack="grey:jam=False")["score"] < 0
    assert [(cell["defense"], cell["text"]) for cell in failed] == [("thumb:side=2", "failed")]
    assert row(blank, defense="thumb", attack="grey:jam=True")["text"] == "-"
    flags = row(summaries(filled), defense="thumb:side=2", target="pixels")["flags"]
    assert f"met fewer attackers, {len(flags) + 1} flags" in markup(app)
    assert [*dict.fromkeys(cell["column"] for cell in scored)][-1] == "thumb:side=2*"
    ((*_, blank),) = charts(visit(page="matrix", target="hide:identity")).values()
    assert row(blank, defense="none", attack="matcher:learned,gallery=original")["text"] == "n/a"


def test_each_flag_stands_beside_its_remedy(visit, filled):
    page = markup(visit(page="defense", defense="thumb:side=2"))
    stored = row(summaries(filled), defense="thumb:side=2", target="pixels")
    failed = row(stored["findings"], code="attack-failed")
    assert f"<td>{html.escape(failed['message'])}</td><td>{failed['remedy']}</td>" in page
    assert "so it may leak more</td><td>Leave out --attack" in page


def test_a_sweep_in_any_link_of_a_chain_is_one_line(visit):
    evaluate(
        defense=["blur:sigma=1/3+thumb:side=2", "blur:sigma=1+thumb:side=1"],
        attack="inversion:linear",
        store="s",
        folds=1,
    )
    drawn = points(visit(store="s", y_measure="score")).values()
    assert [(one["series"], one["label"]) for one in drawn] == [
        ("blur:sigma=*+thumb:side=2", "sigma=1"),
        ("blur:sigma=*+thumb:side=2", "sigma=3"),
        ("blur+thumb", "blur:sigma=1.0+thumb:side=1"),
    ]


def test_attackers_that_differ_in_more_than_their_data_have_a_curve_each():
    attackers = [
        {"spec": {"name": "a", "variant": None, "positional": None, "settings": {"subjects": count, "width": width}}}
        | {"subjects": count, "score": score}
        for count, width, score in [(5, 1, 0.3), (9, 1, 0.4), (5, 2, 0.5), (9, 2, 0.6), (9, 2, 0.1)]
    ]
    (rows,) = details.against_data({"attackers": attackers}).spec["datasets"].values()
    assert [(one["line"], one["x"], one["y"]) for one in rows] == [
        ("a:width=1", 5, 0.3), ("a:width=1", 9, 0.4), ("a:width=2", 5, 0.5), ("a:width=2", 9, 0.6),
    ]  # fmt: skip


def test_the_gallery_shows_the_right_people_with_the_worst_leak_first(visit, filled):
    page = markup(visit(page="defense", defense="thumb"))
    files = re.findall(r'pp-faint">(\d{5}_\d\d)<', page)
    result = privplat.results(filled).query("defense == 'thumb' and attack == 'inversion:linear' and metric == 'mse'")
    errors = privplat.per_image(result.iloc[0], filled).set_index("file")["value"]
    claimed = [float(score) for score in re.findall(r"score (-?\d\.\d\d)<", page)][:6]  # The most exposed follow.
    assert len(claimed) == len(files) == 6 and claimed == sorted(claimed, reverse=True)

    def pictures(name):
        found = re.findall(rf'alt="{name}" src="data:image/png;base64,([^"]+)', page)
        return [np.asarray(Image.open(io.BytesIO(base64.b64decode(data)))) / 255 for data in found]

    for file, original, guess in zip(files, pictures("original"), pictures("inversion:linear"), strict=True):
        true = Image.fromarray(photograph(*map(int, file.split("_")))).resize((16, 16), Image.Resampling.LANCZOS)
        assert np.abs(original - np.asarray(true) / 255).mean() < 0.005
        assert np.mean((original - guess) ** 2) == pytest.approx(errors[file], rel=1e-4)
    assert 'alt="difference, amplified"' in markup(visit(page="defense", defense="none"))


def test_a_defense_shows_its_curves_before_and_after_and_a_third_partys_too(visit):
    identity = charts(visit(page="defense", defense="thumb", target="hide:identity"))
    assert identity.keys() == {"roc", "cmc", "histogram: undefended", "histogram: released"}
    assert {point["line"] for point in identity["roc"][0]} == {"undefended", "released", "chance"}
    assert min(point["x"] for point in identity["roc"][0]) > 0
    eye = charts(visit(page="defense", defense="thumb", target="keep:eye"))
    assert sum(cell["count"] for cell in eye["confusion: released"][0]) == 30 and "confusion: undefended" in eye
    app = visit(page="defense", defense="colorspace:rgb-hsv,epochs=2", attack="inversion:decoder,epochs=2")
    assert [len(layers[0]) for layers in charts(app).values()] == [60, 2, 2] and "sorted-errors" in charts(app)
    assert json.loads(app.code[0].value)["worst"].keys() == {"undefended", "released"}


def test_the_command_that_is_shown_repeats_the_result(visit, filled):
    words = shlex.split(visit(page="defense", defense="thumb:side=1").code[-1].value)
    assert words[-2:] == ["--store", str(filled)]
    again = json.loads(cli(*words[1:-2], "--json", "--store", "other").stdout)["summary"]
    assert [one["evaluation"] for one in again] == [
        s["evaluation"] for s in summaries(filled) if s["defense"] == "thumb:side=1"
    ]


def test_compare_shows_the_paired_difference(visit, filled):
    (gap, *_) = privplat.compare("thumb", "thumb:side=1", filled).to_dict("records")
    shown = charts(visit(page="compare", first="thumb", second="thumb:side=1"))["Leakage of pixels"][1][0]
    assert [shown[key] for key in ("difference", "low", "high")] == [gap[key] for key in ("difference", "low", "high")]


def test_runs_shows_failures_progress_while_a_run_writes_and_an_interruption(visit, monkeypatch):
    app = visit(page="runs")
    assert "RuntimeError: &lt;b&gt;out of ink" in markup(app) and "Traceback" in app.code[0].value
    monkeypatch.setattr("privplat.core.run.heartbeat._SECONDS_BETWEEN_WRITES", 0)
    seen = []

    class Peek(Attack):
        name, targets = "peek", ("pixels",)

        def guess(self, task):
            seen.append(visit(store="live"))
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        evaluate(defense="none", attack=Peek, store="live")
    assert 0 < seen[0].get("progress")[0].value < 100 and "peek on pixels of none, fold 1" in markup(seen[0])
    after = visit(store="live")
    assert "stopped: interrupted" in markup(after) and not after.get("progress")


@pytest.mark.parametrize("page", PAGES)
def test_an_empty_store_shows_the_first_command_and_is_not_created(visit, page):
    assert visit(store="no where", page=page).code[0].value.endswith(" --store 'no where'")
    assert not Path("no where").exists()


def test_a_damaged_store_a_dropped_cache_and_a_stale_link_are_explained(visit, filled):
    shutil.copytree(filled, "copy", ignore=shutil.ignore_patterns("cache"))
    page = markup(visit(store="copy", page="defense", data="gone", defense="gone"))
    assert "dropped from the cache" in page and page.count("holds no gone, which this link") == 2
    Path("copy/results.sqlite").write_text("<html>" * 100)
    assert "cannot be used" in markup(visit(store="copy"))


@pytest.mark.parametrize("page", PAGES)
def test_names_stay_text_and_the_store_stays_as_it_is(visit, filled, page):
    before = hashlib.sha256((filled / "results.sqlite").read_bytes()).digest()
    app = visit(page=page, data=row(summaries(filled), target=HOSTILE)["setting"][:12])
    assert "<img src=x" not in markup(app) and (page in ("runs", "compare") or html.escape(HOSTILE) in markup(app))
    assert not (app.markdown or app.caption or app.warning or app.info or app.error)
    assert hashlib.sha256((filled / "results.sqlite").read_bytes()).digest() == before


def test_the_store_is_opened_read_only(filled):
    with pytest.raises(PrivplatError, match="readonly"):
        Store(filled, read_only=True).add_output("0")
    assert len(Reader(filled).runs(10)) == 3


def test_neither_the_pages_nor_the_report_import_torch(filled, monkeypatch):
    monkeypatch.setenv("PRIVPLAT_STORE", str(filled))
    code = f"""
import sys, privplat
from streamlit.testing.v1 import AppTest
for page in {PAGES}:
    app = AppTest.from_file({str(SCRIPT)!r}, default_timeout=60)
    app.query_params["page"] = page
    assert not app.run().exception
privplat.report("report.html", dataset="folder:data")
sys.exit("torch" in sys.modules)"""
    assert python("-c", code).returncode == 0


def test_a_port_that_is_taken_is_a_message():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        run = cli("dashboard", "--port", taken.getsockname()[1])
    assert run.exit_code == 2 and "cannot be used" in run.stderr
