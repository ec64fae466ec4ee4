import csv
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import typer
from conftest import PLANTED, cli, make_folder, python, row, write_plugin

import privplat
from privplat.cli.main import app

SMALL = ["--dataset", "phantom:subjects=30,photos=2", "--size", 16, "--plugins-dir", PLANTED]
QUICK = ["run", "--defense", "thumb", "--attack", "inversion:linear", "--attack", "attribute:linear", *SMALL]
QUICK += ["--hide", "pixels", "--keep", "grade"]


def test_run_prints_leakage_and_utility_with_floors_and_results_repeats_them():
    run = cli(*QUICK, "--verbose")
    assert run.exit_code == 0 and run.stdout.startswith(cli(*QUICK).stdout)
    for part in ("Leakage of pixels", "Utility of grade", "floor", "95%", "Demonstration data", "leak"):
        assert part in run.stdout
    assert "computed" in run.stderr
    assert cli("results").stdout == run.stdout


def test_json_follows_the_contract():
    output = json.loads(cli(*QUICK, "--json").stdout)
    assert output["steps"].keys() == {"computed", "cached", "failed"}
    assert {one["metric"] for one in output["results"]} == {
        *("mse", "psnr", "ssim", "macro-f1", "accuracy", "balanced-accuracy", "kappa", "confusion", "histogram")
    }
    for one in output["results"]:
        assert list(one)[:8] == ["defense", "attack", "target", "metric", "value", "low", "high", "floor"]
        assert (
            one["table"] if one["metric"] in ("confusion", "histogram") else one["low"] <= one["value"] <= one["high"]
        )
    for one in output["summary"]:
        assert list(one)[:8] == ["defense", "target", "role", "score", "low", "high", "attack", "verdict"]
        assert 0 <= one["low"] <= one["score"] <= one["high"] <= 1
    mse = row(output["results"], metric="mse")
    assert row(output["summary"], role="hide")["score"] == pytest.approx(1 - mse["value"] / mse["floor"])
    assert json.loads(cli("results", "--json").stdout) == {
        name: output[name] for name in ("conclusions", "results", "summary")
    }


def test_users_text_stays_text():
    table = make_folder("data") / "labels.csv"
    name = "=cmd[bold]\x1b[2J"
    table.write_text(table.read_text().replace("tone", name))
    run = cli(
        "run", "--defense", "none", "--dataset", "data", "--size", 16, "--hide", name, "--attack", "attribute:linear"
    )
    assert "=cmd[bold]?[2J" in run.stdout
    rows = list(csv.DictReader(io.StringIO(cli("results", "--csv").stdout)))
    assert {one["target"] for one in rows} == {f"'{name}"}
    assert float(row(rows, metric="accuracy")["value"]) == 1


def test_what_a_plugin_prints_stays_out_of_the_json_and_its_failure_is_status_1():
    source = """
        print("importing")
        class Chatty(Defense):
            name = "chatty"
            def release(self, images):
                print("releasing")
                raise RuntimeError("out of ink")
        @hookimpl
        def privplat_defenses(): return [Chatty]
    """
    command = [*QUICK, "--defense", "chatty", "--plugins-dir", write_plugin("mine", "chatty", source), "--json"]
    run = cli(*command)
    assert (run.exit_code, json.loads(run.stdout)["steps"]["failed"]) == (1, 1)
    assert "release chatty: RuntimeError: out of ink" in run.stderr and "Traceback" not in run.stderr
    assert cli(*command, "--max-leak", 0.05).exit_code == 3


def test_max_leak_sets_the_tolerance():
    verdicts = [json.loads(cli(*QUICK, "--json", "--max-leak", x).stdout)["summary"][0]["verdict"] for x in (0, 0.99)]
    assert verdicts == ["leak", "inconclusive"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run"], "at least one defense"),
        (["run", "--defense", "nome"], "Did you mean 'none'"),
        (["run", "--defense", ""], "unknown defense"),
        (["run", "--defense", "none", "--size", "4"], "size=4"),
        (["run", "--defense", "none", "--size", "100000"], "512"),
        (["run", "--defense", "none", "--folds", "0"], "folds=0"),
        (["run", "--defense", "none", "--max-leak", "5"], "max_leak=5"),
        (["run", "--defense", "none", "--device", "gpu"], "auto, cpu, cuda"),
        (["run", "--defense", "none", "--device", f"cuda:{torch.cuda.device_count()}"], "--device cpu"),
        (["run", "--defense", "none", "--plugins-dir", "gone"], "does not exist"),
        (["run", "--defense", "none", "--store", __file__], "cannot make a store"),
        (["run", "gone.toml"], "gone.toml"),
        (["results", "--json", "--csv"], "one of"),
        (["reproduce", "k-attribute"], "CelebA, MUCT and LFW"),
        (["reproduce", "colorspace", "--matcher", "matcher"], "not an option of colorspace"),
        (["reproduce", "colourspace"], "Did you mean 'colorspace'"),
    ],
)
def test_bad_usage_is_a_message_and_status_2(arguments, message):
    run = cli(*arguments)
    assert (run.exit_code, run.stdout) == (2, "")
    assert message in run.stderr


def single_valued(command, *verb):
    for option in command.params:
        if option.param_type_name == "option" and not option.multiple and not option.is_flag:
            yield [*verb, option.opts[0], "1", f"{option.opts[0]}=2"], option.opts[0]
    for name, below in getattr(command, "commands", {}).items():
        yield from single_valued(below, *verb, name)


def test_a_second_value_is_refused_for_every_option_of_every_verb():
    lines = [
        *single_valued(typer.main.get_command(app)),
        (["store", "--store", "a", "drop-cache", "--store", "b"], "--store"),
        (["protect", "x.png", "--out", "o", "--defense", "blur", "--faces", "--whole"], "--faces or --whole"),
    ]
    assert (["run", "--seed", "1", "--seed=2"], "--seed") in lines and len(lines) > 60
    for line, name in lines:
        run = cli(*line)
        assert run.exit_code == 2 and f"{name} is given more than once" in run.stderr
    assert cli("results", "--json", "--json", "--store", "--store").exit_code == 0


GATE = """
import sys
from types import SimpleNamespace
from privplat import api
from privplat.cli.main import main
steps = dict.fromkeys(["computed", "cached", "failed"], 0)
found = SimpleNamespace(results=[], summary=[], steps=steps, failures=[], warnings=["x" * 99999], exit_status=3)
api.evaluate, api.conclusions_of = lambda *study, **options: found, lambda found: []
main()
"""


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize(
    ("program", "redirection", "status", "message"),
    [
        (["-m", "privplat", "--help"], ">/dev/full", 1, "standard output: No space left on device"),
        (["-m", "privplat", "--help"], ">&-", 1, "standard output: it is closed"),
        (["-m", "privplat", "--help"], "", 141, ""),
        (["-m", "privplat", "results", "--csv"], ">/dev/full", 1, "standard output: No space left on device"),
        (["-c", GATE, "run", "--json"], ">/dev/full", 3, "standard output: No space left on device"),
        (["-c", GATE, "run", "--json"], "2>&1", 3, ""),
    ],
)
def test_lost_output_is_never_status_0_and_never_hides_a_gates(program, redirection, status, message):
    """Unless it is redirected, the output is a pipe whose reader has gone."""
    reader, writer = os.pipe()
    os.close(reader)
    command = ["sh", "-c", f'exec "$@" {redirection}', "sh", sys.executable, *program]
    run = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert run.returncode == status and (message in run.stderr if message else not run.stderr)
    assert "Traceback" not in run.stderr and "Exception" not in run.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_paths_that_are_not_utf8_work_and_are_shown_escaped():
    odd = os.fsdecode(b"caf\xe9")
    store = ["--store", f"{odd}-store"]
    study = ["--dataset", make_folder(odd), "--size", 16, *store]
    run = cli("run", "--defense", "none", "--attack", "attribute:linear", "--hide", "tone", "--json", *study)
    assert json.loads(run.stdout)["summary"][0]["dataset"] == "folder:caf\\udce9"
    assert privplat.results(store[1])["dataset"][0] == "folder:caf\\udce9"
    for verb in (["results"], ["results", "--csv"], ["store"], ["store", "--json"]):
        assert "udce9" in cli(*verb, *store).stdout
    assert "udce9" in cli("inspect", odd).stdout
    assert cli("report", "--out", f"{odd}.html", "--dataset", f"folder:{odd}", *store).exit_code == 0
    assert "udce9" in Path(f"{odd}.html").read_text()
    for name in (f"{odd}.safetensors", f"{odd}.pt2"):
        assert cli("export", "--defense", "pca:dims=2", "--out", name, *study).exit_code == 0 and Path(name).exists()
    assert cli("store", "delete", "--dataset", odd, "--yes", *store).exit_code == 0
    assert privplat.overview(store[1])["runs"] == []


def test_a_study_file_means_the_same_from_any_folder_and_options_replace_it():
    make_folder("project/data")
    study = Path("project/study.toml")
    study.write_text(
        '\ufeffDefenses = "none"\ndataset = "data"\nhide = "tone"\n'
        'attack = "attribute:linear"\nsize = 16\nseed = 3\nstore = "out"\n'
    )
    (summary,) = json.loads(cli("run", study, "--seed", 4, "--json").stdout)["summary"]
    assert (summary["defense"], summary["target"], summary["seed"], summary["size"]) == ("none", "tone", 4, 16)
    assert Path("project/out/results.sqlite").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('defence = ["none"]', "Did you mean 'defense'"),
        ("defense = [none]", "line 1"),
        ("defense = [3]", "defense=3"),
        ('defense = "none"\nmax-leak = true', "not true or false"),
        ('defense = "none"\ndataset = "~nobody7/x"', "does not exist"),
        ('defense = "none"\ndataset = ""', "unknown dataset"),
    ],
)
def test_a_bad_study_file_is_explained(text, message):
    Path("study.toml").write_text(text)
    run = cli("run", "study.toml")
    assert run.exit_code == 2 and message in run.stderr


def test_plugins_lists_parameters_and_names_what_is_broken():
    run = cli("plugins", "--plugins-dir", PLANTED, "--plugins-dir", write_plugin("mine", "broken", "import gone"))
    assert run.exit_code == 0
    for part in ("colorspace", "code=64", "inversion:strong", "attribute:xgboost", "ssim", "rfmid", "thumb", "side=4"):
        assert part in run.stdout
    assert "broken.py" in run.stderr
    assert row(json.loads(cli("plugins", "--json").stdout)["datasets"], name="folder")["parameters"] == {
        "path": {"required": True},
        "faces": {"default": False},
        "columns": {"default": {}},
        "folders": {"default": None},
        "images": {"default": None},
    }


def test_an_empty_store_suggests_a_first_command():
    run = cli("results", "--json")
    assert (run.exit_code, json.loads(run.stdout)) == (0, {"conclusions": [], "results": [], "summary": []})
    assert "privplat run" in run.stderr


def test_help_and_results_do_not_import_torch():
    cli(*QUICK)
    for arguments in (["--help"], ["run", "--help"], ["results"], ["results", "--csv"]):
        run = python("-X", "importtime", "-m", "privplat", *arguments, check=True)
        imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
        assert run.stdout and "typer" in imported and "torch" not in imported
    assert python("-c", "import privplat, sys; privplat.results(); sys.exit('torch' in sys.modules)").returncode == 0


def test_long_work_shows_progress_in_a_log(monkeypatch):
    monkeypatch.setattr("privplat.progress._HEARTBEAT_SECONDS", 0)
    run = cli("run", "--defense", "colorspace:epochs=4", "--attack", "inversion:linear", "--hide", "pixels", *SMALL)
    assert "fit colorspace:rgb-hsv,epochs=4, fold 2: 75%" in run.stderr


def test_a_column_name_that_is_given_twice_is_refused():
    run = cli("inspect", make_folder("data"), "--column", "subject=tone", "--column", "Subject=subject")
    assert run.exit_code == 2 and "more than once" in run.stderr
