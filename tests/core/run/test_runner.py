"""What plugins are handed, and what becomes of those that misbehave."""

import dataclasses
from typing import ClassVar

import numpy as np
import pytest
import torch
from conftest import PLANTED, evaluate, row, write_plugin

import privplat
from privplat import Attack, Defense, InputError, Metric, Rows


class Misbehaving(Defense):
    name = "bad"
    how: str = ""

    def release(self, images):
        return {
            "nan": lambda: images * torch.nan,
            "infinite": lambda: images.flatten(1) / 0,
            "range": lambda: images * 255,
            "rows": lambda: images[1:],
            "shape": lambda: images[:, :1],
            "empty": lambda: images.flatten(1)[:, :0],
            "nothing": lambda: None,
            "raises": lambda: 1 / 0,
        }[self.how]()


class BadGuess(Attack):
    name = "bad-guess"
    targets = ("pixels", "label")
    how: str = ""

    def guess(self, task):
        images = task.victims[:]
        return {"nan": images * torch.nan, "range": images - 1, "shape": images[..., 1:]}[self.how]


class Spy(Attack):
    name = "spy"
    targets = ("pixels", "label")
    specialist = True
    tasks: ClassVar[list] = []

    def guess(self, task):
        self.tasks.append(task)
        if task.target.kind == "label":
            return torch.zeros(len(task.victims), len(task.target.classes))
        return task.learn.images[:].mean(0).expand(len(task.victims), -1, -1, -1)


@pytest.fixture
def tasks():
    Spy.tasks.clear()
    return Spy.tasks


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("nan", "NaN"),
        ("infinite", "infinity"),
        ("range", "within 0..1"),
        ("rows", "one row for each of 60"),
        ("shape", "must be images like its input"),
        ("empty", "shape [60, 0]"),
        ("nothing", "must be a tensor"),
        ("raises", "ZeroDivisionError"),
    ],
)
def test_a_bad_release_fails_by_name_and_the_others_go_on(how, message):
    report = evaluate(defense=[Misbehaving(how=how), "thumb"], attack="inversion:linear")
    (failure,) = report.failures
    assert f"bad:how={how}" in failure and message in failure
    broken, sound = report.summary
    assert (broken["score"], broken["verdict"], sound["verdict"]) == (None, "inconclusive", "leak")
    assert {one["defense"] for one in report.results} == {"thumb"}
    assert (report.steps["failed"], report.exit_status) == (1, 1)


@pytest.mark.parametrize(("how", "message"), [("nan", "NaN"), ("range", "within 0..1"), ("shape", "has shape")])
def test_a_bad_guess_is_flagged_in_the_summary(how, message):
    report = evaluate(defense="none", attack=[BadGuess(how=how), "inversion:nearest"], folds=1)
    assert message in report.failures[0]
    assert any(f"bad-guess:how={how} did not finish" in flag for flag in report.summary[0]["flags"])
    assert "did not finish" in str(privplat.summary()["flags"][0])


def test_a_bad_metric_costs_only_its_own_rows():
    class Undefined(Metric):
        name = "undefined"
        targets = ("pixels",)

        def measure(self, guess, truth):
            return torch.full([len(truth)], torch.nan)

    report = evaluate(defense="thumb", attack="inversion:linear", metric=[Undefined, "mse"])
    assert [one["metric"] for one in report.results] == ["mse"]
    assert report.summary[0]["verdict"] == "leak"
    assert "undefined" in report.failures[0] and report.exit_status == 1


def arrays_in(thing):
    if isinstance(thing, np.ndarray):
        yield thing
        yield from arrays_in(thing.base)
    elif isinstance(thing, dict):
        yield from (array for value in thing.values() for array in arrays_in(value))
    elif isinstance(thing, Rows) or dataclasses.is_dataclass(thing):
        yield from arrays_in(vars(thing))


@pytest.mark.quick
def test_an_attacker_holds_its_own_truth_and_no_one_elses(tasks):
    evaluate(dataset="tones", defense="constant", attack=Spy, hide="tone")
    owned = []
    for task in tasks:
        assert {len(array) for array in arrays_in(task)} == {40}
        assert not any(isinstance(array, np.memmap) for array in arrays_in(task))
        assert (task.victims[:] == 1).all()
        assert np.array_equal(task.learn.labels["tone"], task.learn.images[:].mean((1, 2, 3)) > 0.5)
        owned += [image.numpy().tobytes() for image in task.learn.images[:]]
    assert len(set(owned)) == 120


@pytest.mark.quick
def test_defender_attacker_and_victims_never_hold_the_same_image(tasks):
    fitted = []

    class Learner(Defense):
        name = "learner"

        def fit(self, data):
            fitted.append(data)

        def release(self, images):
            return images

    evaluate(dataset="tones", defense=Learner, attack=Spy, hide="pixels", keep="tone")
    for data, task in zip(fitted, tasks[:3], strict=True):
        roles = (data.images, task.learn.images, task.victims)
        assert len({image.numpy().tobytes() for rows in roles for image in rows[:]}) == 120
        assert ([t.name for t in data.hide], [t.name for t in data.keep], list(data.labels)) == (
            ["pixels"],
            ["tone"],
            ["tone"],
        )


@pytest.mark.quick
def test_the_floor_is_the_attackers_mean_image(tasks):
    report = evaluate(defense="thumb", attack=Spy)
    mse = row(report.results, metric="mse")
    assert mse["value"] == pytest.approx(mse["floor"], rel=1e-3)
    assert report.summary[0]["score"] == 0


def test_released_images_are_rounded_to_8_bits(tasks):
    class Hider(Defense):
        name = "hider"

        def release(self, images):
            return 100 / 255 + images / 1000

    evaluate(defense=Hider, attack=Spy, folds=1)
    assert torch.equal(tasks[0].victims[:].unique() * 255, torch.tensor([100.0]))
    assert len(tasks[0].query(tasks[0].learn.images[:]).unique()) == 1


def test_a_query_runs_the_fitted_defense(tasks):
    evaluate(defense="colorspace:hsv-lab,epochs=2", attack=Spy, folds=1)
    (task,) = tasks
    images = task.learn.images[:]
    assert torch.allclose(task.query(images), task.learn_release[:], atol=1e-4)
    code = task.public()["encoder"](images.requires_grad_())
    assert torch.allclose(code, task.learn_release[:], atol=1e-4) and code.requires_grad


@pytest.mark.quick
def test_a_query_cannot_replay_the_noise_of_a_release(tasks):
    evaluate(defense="static", attack=Spy, folds=1)
    (task,) = tasks
    draws = [task.learn_release[:], task.victims[:], *(task.query(task.learn.images[:]) for _ in range(2))]
    assert len(torch.cat(draws).unique(dim=0)) == sum(map(len, draws))


def test_plugins_cannot_damage_each_others_input():
    class Vandal(Defense):
        name = "vandal"

        def release(self, images):
            return images.zero_()

    report = evaluate(defense=[Vandal, "none"], attack="inversion:linear")
    assert [round(one["score"], 2) for one in report.summary] == [0, 1]


def test_an_attack_can_build_on_another_and_use_a_shared_model():
    source = """
        class Threshold(Model):
            name = "threshold"
            def fit(self, data):
                self.cut = data.images[:].mean()
            def apply(self, images):
                return images.mean((1, 2, 3)) - self.cut
        class Reread(Attack):
            name, targets, knows = "reread", ("label",), "naive"
            def uses(self, hide, keep): return {"tone": "threshold"}
            def builds_on(self): return {"restored": "inversion:linear"}
            def guess(self, task):
                lightness = self.models["tone"].apply(task.earlier["restored"][:])
                return torch.stack([-lightness, lightness], 1)
        @hookimpl
        def privplat_models(): return [Threshold]
        @hookimpl
        def privplat_attacks(): return [Reread]
    """
    folders = [PLANTED, write_plugin("mine", "reread", source)]
    report = evaluate(dataset="tones", defense=["faint", "negative"], attack="reread", hide="tone", plugins_dir=folders)
    assert [one["score"] for one in report.summary] == [1, 1]
    assert sum(label == "fit threshold" for label in logged_steps()) == 3


def logged_steps():
    from privplat.storage import schema
    from privplat.storage.store import Store

    with Store() as store, store.session() as session:
        return [step.label for step in session.query(schema.StepLog)]


def test_each_colour_conversion_and_each_fit_is_shared_by_all_cells():
    evaluate(
        defense=["colorspace:hsv,epochs=1", "colorspace:rgb-hsv,epochs=1"], attack="inversion:linear", hide="pixels"
    )
    evaluate(defense="colorspace:hsv,epochs=1", attack="attribute:linear", hide="eye")
    labels = logged_steps()
    assert (labels.count("apply color:hsv"), labels.count("fit colorspace:hsv,epochs=1, fold 1")) == (1, 1)
    assert sum(label.startswith("decode") for label in labels) == 1


def test_kept_targets_are_measured_even_where_the_named_attack_does_not_fit(brief_training):
    report = evaluate(
        dataset="tones", defense=["none", "thumb"], attack="attribute:svm", hide="coin", keep="tone", folds=1
    )
    used = {(one["defense"], one["role"]): [a["attack"] for a in one["attackers"]] for one in report.summary}
    assert used == {
        ("none", "hide"): [],
        ("none", "keep"): [
            *("attribute:linear", "attribute:naive", "attribute:recalibrated,of=naive", "attribute:informed"),
            *(
                "attribute:components",
                "attribute:frozen,view=pretrained:clip",
                "attribute:frozen,view=pretrained:dinov2",
            ),
        ],
        ("thumb", "hide"): ["attribute:svm"],
        ("thumb", "keep"): ["attribute:svm"],
    }
    unattacked = row(report.summary, defense="none", role="hide")
    assert (unattacked["score"], unattacked["verdict"]) == (None, "inconclusive")
    assert "attribute:svm does not fit this release, and did not run" in unattacked["flags"]


def test_the_defenses_own_model_never_counts_as_utility():
    class Own(Attack):
        name, targets, knows = "own", ("label",), "own-model"

        def guess(self, task):
            lightness = task.victims[:].mean((1, 2, 3)) - 0.5
            return torch.stack([-lightness, lightness], 1)

    report = evaluate(dataset="tones", defense="none", attack=[Own, Spy], keep="tone", folds=1)
    assert row(report.results, attack="own", metric="accuracy")["value"] == 1
    assert (report.summary[0]["attack"], report.summary[0]["score"]) == ("spy", 0)


def test_no_model_is_trained_for_an_attack_that_does_not_fit_the_release():
    report = evaluate(defense="thumb", attack=["inversion:linear", "attribute:naive"], hide=["pixels", "eye"])
    assert not report.failures and not any(label.startswith("fit") for label in logged_steps())


def test_a_plugin_that_breaks_while_the_study_is_planned_is_named_and_the_others_go_on():
    class Needy(Spy):
        def uses(self, hide, keep):
            return ["color:hsv"]

    class Lost(Misbehaving):
        def features(self):
            return {"view": "colour:hsv"}

    report = evaluate(defense=[Lost, "thumb"], attack=[Needy, "inversion:linear"], folds=1)
    assert [failure.partition(":")[0] for failure in report.failures] == ["bad", "spy on pixels"]
    assert [one["verdict"] for one in report.summary] == ["inconclusive", "leak"]


def test_fitted_state_in_an_annotated_attribute_is_not_lost_silently():
    class Gain(Defense):
        name = "gain"
        gain: float = 0.0

        def fit(self, data):
            self.gain = 1 / data.images[:].max().item()

        def release(self, images):
            return images * self.gain

    assert "fit() changed gain" in evaluate(defense=Gain, attack="inversion:linear").failures[0]


def test_an_attacker_that_is_always_wrong_is_flagged():
    class Backwards(Attack):
        name = "backwards"
        targets = ("label",)

        def guess(self, task):
            lightness = task.victims[:].mean((1, 2, 3)) - 0.5
            return torch.stack([lightness, -lightness], 1)

    (summary,) = evaluate(dataset="tones", defense="none", attack=Backwards, hide="tone").summary
    assert any("worse than chance" in flag for flag in summary["flags"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attack": "attribute"}, "needs a target of the kind label"),
        ({"metric": "accuracy"}, "needs a target of the kind label"),
        ({"keep": "grade", "max_leak": 0.1}, "hides no target"),
        ({"limit": 8}, "too few subjects"),
        ({"split": "cv-images"}, "needs a label"),
        ({"attack": Misbehaving}, "is not a"),
    ],
)
def test_a_study_that_cannot_work_is_refused_before_anything_is_stored(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        evaluate(defense="none", **options)
    assert not (tmp_path / ".privplat").exists()


def test_fitted_state_that_would_need_a_pickle_is_refused():
    class Keeps(Defense):
        name = "keeps"

        def fit(self, data):
            self.dim = lambda images: images / 2

        def release(self, images):
            return self.dim(images)

    assert "self.dim could not be saved" in evaluate(defense=Keeps, attack="inversion:linear").failures[0]


def test_a_run_leaves_the_callers_random_state_alone():
    before = torch.get_rng_state()
    evaluate(defense="static", attack="inversion:linear")
    assert torch.equal(torch.get_rng_state(), before)
