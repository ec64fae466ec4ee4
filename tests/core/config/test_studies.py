"""The reserved victims, the named studies, and their leaderboard."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import PLANTED, cli, evaluate

import privplat
from privplat.core.config import named
from privplat.core.config.registry import Registry
from privplat.core.config.study import make_study
from privplat.core.data import splits
from privplat.core.data.cohort import load_cohort
from privplat.core.engine.graph import Hardware
from privplat.core.plan.builder import Builder
from privplat.core.plan.selection import Selection
from privplat.core.steps.decode import decode
from privplat.core.steps.views import enlarged
from privplat.storage.reader import Reader


def test_who_is_reserved_never_changes():
    assert np.flatnonzero(splits.reserved([str(number) for number in range(20)])).tolist() == [
        0,
        1,
        2,
        4,
        11,
        13,
        16,
        17,
        18,
    ]


@pytest.mark.parametrize("seed", [0, 1])
def test_development_never_touches_the_final_victims_and_they_teach_nobody(seed):
    def people(split):
        study = make_study(None, {"defense": "none", "dataset": "phantom:subjects=60", "split": split, "seed": seed})
        cohort = load_cohort(study, Registry())
        fold = cohort.folds(study)[0]
        roles = [{cohort.subject_names[row] for row in rows} for rows in (fold.fit, fold.hide.learn, fold.hide.score)]
        return set(cohort.subject_names), roles

    (everyone, (fit, learn, victims)), (tuned_on, _) = people("final"), people("development")
    assert victims == everyone - tuned_on and fit | learn == tuned_on and not fit & learn
    assert abs(len(fit) - len(learn)) <= 1 and splits.reserved(sorted(victims)).all()


@pytest.mark.parametrize("name", named.names())
def test_a_named_study_has_the_whole_built_in_suite_and_its_defenses_exist(name):
    study, registry = make_study(Path(name), {"dataset": "anything"}), Registry()
    selection = Selection(study, registry)
    for target in [privplat.Target(one, one if one in ("pixels", "identity") else "label") for one in study.hide]:
        ran = {chosen.plugin.label for chosen in selection.attacks(target, "hide")}
        assert {attack.label for attack in selection.owed(target, "hide")} <= ran


def test_deid_downloads_no_face_recogniser_so_that_its_rows_are_the_same_on_every_machine():
    selection = Selection(make_study(Path("deid"), {"dataset": "anything"}), Registry())
    attacks = selection.attacks(privplat.Target("identity", "identity", faces=True), "hide")
    assert attacks and not [one for one in attacks if "facenet" in one.plugin.label or "arcface" in one.plugin.label]


def test_a_researchers_row_appears_on_the_leaderboard_with_the_command_that_repeats_it(real_data, monkeypatch):
    options_of = named.options_of

    def quick(name, given):
        options = options_of(name, given)
        options["named"].suite = ["inversion:linear", "matcher:plain", "attribute:nearest"]
        options["size"] = options["named"].fixed["size"] = 32
        return options

    monkeypatch.setattr(named, "options_of", quick)
    plugins = PLANTED
    run = cli("run", "retina", "--dataset", real_data / "deepdrid", "--defense", "thumb", "--plugins-dir", plugins)
    assert run.exit_code == 0 and "reserved subjects as victims" in run.stdout
    evaluate(defense="thumb", attack="inversion:linear")
    summary = privplat.summary().query("split == 'final'").set_index("target")
    assert list(summary.index) == ["pixels", "identity", "grade", "quality"]
    assert summary.kept_alone["identity"]["labels"] == ["grade"] and summary.gallery["identity"] == 128

    assert cli("leaderboard", "--out", "docs/board.md").exit_code == 0
    page = Path("docs/board.md").read_text()
    assert f"| thumb | {summary.score['pixels']:.2f} " in page and "only a part of the suite ran" in page
    assert page.count(".svg)") == len(list(Path("docs").glob("*.svg"))) >= 2
    shown = cli("leaderboard").stdout
    assert "the true grade alone" in shown and "published; data 1" in shown and "faces" not in shown

    (command,) = Reader(None).evaluations(summary.setting.iloc[0])[0]["commands"]
    assert command.startswith("privplat run retina") and "0 computed" in cli(*shlex.split(command)[1:]).stderr


def test_in_a_named_study_a_defense_that_takes_larger_images_sees_no_more_than_the_others():
    study, registry = make_study(None, {"defense": "none", "dataset": "phantom:subjects=9", "size": 16}), Registry()
    cohort, hardware = load_cohort(study, registry), Hardware.chosen("cpu", "fp32")
    fair, own = (Builder(0, cohort, registry, hardware, one_size) for one_size in (True, False))
    assert fair.decode(48).needs == [fair.originals] and not own.decode(48).needs
    small = decode(privplat.Context(), cohort.images, 16)
    large = enlarged(privplat.Context(), 48, small).arrays["values"]
    assert large.shape[2:] == (48, 48) and np.array_equal(large[:, :, 1::3, 1::3], small.arrays["values"])


def test_other_labels_are_not_the_studys_data(real_data):
    table = next(Path(shutil.copytree(real_data / "deepdrid", "copy")).rglob("*training.csv"))
    table.chmod(0o600)
    table.write_text("\n".join(table.read_text().splitlines()[:-1]))
    run = cli("run", "retina", "--dataset", "copy", "--defense", "none")
    assert run.exit_code == 2 and "other files, subjects or labels" in run.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run retina", "give --dataset"),
        ("run faces --dataset phantom", "6000 of its images are missing"),
        ("run faces --dataset phantom --size 32", "fixes --size"),
        ("run faces --dataset phantom --split roles", "development for tuning"),
        ("run retine", "deid, faces, retina"),
        ("run --defense none --split final --folds 3", "leave out --folds"),
        ("run --defense none --keep grade --unseen Grade", "cannot be --unseen"),
        ("leaderboard --store empty", "no result of a named study"),
    ],
)
def test_what_would_not_compare_is_refused(arguments, message):
    run = cli(*arguments.split())
    assert run.exit_code == 2 and message in run.stderr
