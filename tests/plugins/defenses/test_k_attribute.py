import numpy as np
import pytest
import torch
from conftest import cli, evaluate, row
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import privplat
from privplat import Context
from privplat.plugins.defenses.k_attribute import published
from privplat.plugins.defenses.k_attribute.goal import Attribute, Goal, identity_distance
from privplat.plugins.defenses.k_attribute.search import Models, Search
from privplat.toolkit.backbones import Backbone

MIXED = [Attribute(2, True), Attribute(4, True), Attribute(3, False), Attribute(3, True, to=1)]


def faces(count=12, side=16):
    return torch.randint(20, 236, (count, 3, side, side), generator=torch.Generator().manual_seed(0)) / 255


def network(outputs, hidden=32, seed=0):
    torch.manual_seed(seed)
    layers = [nn.Linear(768, hidden), nn.Tanh(), nn.Linear(hidden, outputs)] if hidden else [nn.Linear(768, outputs)]
    model = nn.Sequential(nn.Flatten(), *layers).requires_grad_(False)
    return lambda images: 8 * model(images - 0.5)


def search(goal, classify, images, steps=300, batch=5, embed=None, drift=0.15, steer=None):
    return Search(goal, Models(classify, steer or classify, embed), steps, drift, batch)(images, lambda share: None)


@given(st.integers(0, 999), st.floats(0, 0.9))
def test_the_hinge_is_equation_10_and_the_slack_agrees_with_it(seed, margin):
    rng = np.random.default_rng(seed)
    logits, answers = rng.normal(0, 2, 12), [int(rng.integers(one.classes)) for one in MIXED]
    terms = []
    for attribute, head, answer in zip(MIXED, np.split(logits, [2, 6, 9]), answers, strict=True):
        scores = np.exp(head) / np.exp(head).sum()
        wanted = (
            max((c for c in range(len(head)) if c != answer), key=lambda c: scores[c]) if attribute.hidden else answer
        )
        wanted = wanted if attribute.to is None else attribute.to
        terms.append(np.delete(scores, wanted).max() - scores[wanted])
    goal, inputs = Goal(MIXED, margin), (torch.tensor(logits)[None], torch.tensor([answers]))
    assert goal.hinge(*inputs).item() == pytest.approx(sum(max(term, -margin) for term in terms), abs=1e-5)
    assert (goal.slack(*inputs)[0] > 0).tolist() == [term < -margin for term in terms]
    assert goal.met(*inputs).item() == all(term < 0 for term in terms)


@pytest.mark.parametrize("margin", [0, 0.5])
def test_binary_and_multi_class_attributes_are_changed_kept_and_aimed_on_the_8_bit_image(margin):
    classify, images = network(12), faces()
    result, ok = search(Goal(MIXED, margin), classify, images)
    assert ok.all() and torch.equal(result, (result * 255).round() / 255) and 0 <= result.min() <= result.max() <= 1
    before, after = ([head.argmax(1) for head in classify(x).split([2, 4, 3, 3], 1)] for x in (images, result))
    assert (before[0] != after[0]).all() and (before[1] != after[1]).all()
    assert (before[2] == after[2]).all() and (after[3] == 1).all()
    for head in classify(result).split([2, 4, 3, 3], 1):
        assert (-head.softmax(1).topk(2).values.diff() > margin).all()


def test_the_perturbation_is_near_the_known_optimum_of_a_linear_classifier():
    classify, images = network(2, hidden=0), faces(24)
    gradient = torch.autograd.functional.jacobian(lambda x: classify(x).diff().sum(), images[:1])
    optimum = classify(images).diff().abs()[:, 0] / gradient.norm()
    result, ok = search(Goal([Attribute(2, True)], 0), classify, images)
    lengths = (result - images).flatten(1).norm(dim=1)
    assert ok.all() and (lengths >= optimum).all() and (lengths / optimum).median() < 1.15


def test_an_impossible_goal_fails_for_each_image_and_drops_none():
    single = network(2)
    twins = Goal([Attribute(2, True), Attribute(2, False)], 0.1)
    result, ok = search(twins, lambda x: single(x).repeat(1, 2), faces(), steps=15)
    assert result.shape == faces().shape and result.isfinite().all() and not ok.any()


def test_success_is_the_judges_word_not_the_steering_models():
    classify, goal, images = network(2), Goal([Attribute(2, True)], 0), faces()
    result, ok = search(goal, classify, images, steer=lambda x: classify(x) + torch.tensor([0.7, 0]))
    assert ok.all() and (classify(result).argmax(1) != classify(images).argmax(1)).all()


def test_a_kept_identity_stays_within_its_drift():
    classify, embed, images, goal = network(2), network(6, seed=1), faces(), Goal([Attribute(2, True)], 0.1)
    free, held = (search(goal, classify, images, embed=one, drift=0.005) for one in (None, embed))
    drift = [identity_distance(embed(result), embed(images)) for result, _ in (free, held)]
    assert held[1].all() and drift[1].max() <= 0.005 < drift[0].median()
    assert not search(goal, classify, images, steps=20, embed=embed, drift=1e-9)[1].any()


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_an_images_outcome_does_not_depend_on_its_batch(precision):
    backbone = Backbone("resnet18.a1_in1k", 1000, 32, pretrained=True).eval().requires_grad_(False)
    quick, images, goal = backbone.quick(Context(precision=precision)), faces(6, 32), Goal([Attribute(1000, True)], 0)
    assert torch.cosine_similarity(quick(images), backbone(images)).min() > 0.999
    together, ok = search(goal, backbone, images, steer=quick, batch=4)
    apart, ok_apart = search(goal, backbone, images.flip(0), steer=quick, batch=1)
    assert ok.all() and ok_apart.all()
    assert (together - apart.flip(0)).abs().max() <= 2.01 / 255  # Kernels for other batch sizes round differently.


def test_the_published_optimiser_starts_from_the_image_and_meets_the_goal():
    classify, images, goal = network(12), faces(), Goal(MIXED, 0.1)
    assert torch.equal(published.optimise(images, goal, classify, None, 1, lambda share: None), images)
    result = published.optimise(images, goal, lambda x: classify(x) / 2, None, 1500, lambda share: None)
    assert goal.met(classify(result), goal.answers(classify(images))).float().mean() >= 0.75
    assert torch.equal(result, (result * 255).round() / 255)


class Brightness(nn.Module):
    def forward(self, images):
        lightness = 10 * (images.mean((1, 2, 3)) - 0.5)
        return torch.stack([-lightness, lightness], 1)


@pytest.fixture
def exported():
    program = torch.export.export(
        Brightness(), (torch.rand(2, 3, 16, 16),), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},)
    )
    torch.export.save(program, "mine.pt2")
    return "classifier=mine.pt2"


def test_a_label_that_is_always_flipped_fools_the_own_model_and_leaks_in_full(exported):
    attacks = ["attribute:own-model", "attribute:recalibrated,of=own-model"]
    report = evaluate(dataset="tones", defense=f"k-attribute:{exported}", attack=attacks, hide="tone")
    (summary,) = report.summary
    assert [one["score"] for one in summary["attackers"]] == [-1, 1]
    assert (summary["verdict"], summary["failed_images"]) == ("leak", 0)


def test_releases_for_other_targets_stand_side_by_side_in_the_store():
    class Tuned(privplat.Defense):
        name = "tuned"

        def fit(self, data):
            self.gain = len(data.keep)

        def release(self, images):
            return images * self.gain

    for keep in (["coin"], []):
        evaluate(dataset="tones", defense=Tuned, attack="attribute:linear", hide="tone", keep=keep)
    stored = privplat.summary().query("target == 'tone'")
    assert dict(zip(stored.tuned_for, stored.verdict, strict=True)) == {
        "hide tone, keep coin": "leak",
        "hide tone": "inconclusive",
    }
    assert "tuned (hide tone, keep coin)" in cli("results").stdout


def test_a_classifier_in_training_mode_is_refused():
    model = nn.Sequential(nn.Dropout(), Brightness())
    torch.export.save(
        torch.export.export(model, (torch.rand(2, 3, 16, 16),), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},)),
        "m.pt2",
    )
    report = evaluate(
        dataset="tones", defense="k-attribute:classifier=m.pt2", attack="attribute:own-model", hide="tone", folds=1
    )
    assert "put it in eval mode" in report.failures[0]


@pytest.mark.parametrize(
    ("variant", "step", "cause"),
    [("", lambda x: (255 * x).round() / 255, "gradients of zero"), ("paper,", torch.Tensor.detach, "no gradients")],
)
def test_a_classifier_without_gradients_is_diagnosed_before_the_search(variant, step, cause):
    class Blunt(Brightness):
        def forward(self, images):
            return super().forward(step(images))

    torch.export.save(torch.export.export(Blunt(), (torch.rand(2, 3, 16, 16),)), "m.pt2")
    study = {"dataset": "tones", "attack": "attribute:own-model", "hide": "tone", "folds": 1}
    (failure,) = evaluate(defense=f"k-attribute:{variant}classifier=m.pt2", **study).failures
    assert failure.startswith("fit ") and f"for tone the classifier gives {cause}" in failure


def test_a_target_class_makes_every_answer_the_same(exported):
    report = evaluate(
        dataset="tones", defense=f"k-attribute:{exported},to=Light", attack="attribute:own-model", hide="tone"
    )
    assert row(report.results, metric="confusion")["table"]["counts"] == [[0, 60], [0, 60]]


@pytest.mark.parametrize("variant", ["", "paper,"])
def test_images_that_run_out_of_steps_are_counted_as_failed(exported, variant):
    report = evaluate(
        dataset="tones", defense=f"k-attribute:{variant}{exported},steps=2", attack="attribute:own-model", hide="tone"
    )
    values = privplat.per_image(row(report.results, metric="accuracy"))
    assert (len(values), values.ok.sum(), report.summary[0]["failed_images"]) == (120, 0, 120)


@pytest.mark.parametrize(
    ("defense", "hide", "message"),
    [
        ("k-attribute", "pixels", "must hide a label"),
        ("k-attribute:to=ligt", "tone", "Did you mean 'light'"),
        ("k-attribute:classifier=mine.pt2", "rare", "a logit for each"),
        ("k-attribute:classifier=gone.pt2", "tone", "does not exist"),
        ("k-attribute:backbone=resnet17", "tone", "no pretrained model called 'resnet17'"),
    ],
)
def test_what_cannot_work_is_explained(exported, defense, hide, message):
    report = evaluate(
        dataset="tones",
        defense=defense,
        attack="as-is" if hide == "pixels" else "attribute:own-model",
        hide=hide,
        folds=1,
    )
    assert message in report.failures[0]


def test_on_real_faces_the_own_model_is_fooled_and_the_other_attackers_are_not(real_data):
    study = {
        "dataset": real_data / "fairface",
        "limit": 600,
        "size": 32,
        "folds": 1,
        "hide": "gender",
        "keep": "pixels",
    }
    attacks = [f"attribute:{name}" for name in ("own-model", "naive", "recalibrated", "informed", "purified-own-model")]
    report = evaluate(defense="k-attribute", attack=[*attacks, "as-is"], **study)
    gender = row(report.summary, target="gender")
    scores = {one["attack"].removeprefix("attribute:"): one["score"] for one in gender["attackers"]}
    assert scores.keys() >= {"naive", "informed", "recalibrated,of=naive"}
    assert gender["failed_images"] <= 3 and scores["own-model"] < -0.1
    assert gender["verdict"] == "leak"
    assert min(scores[name] for name in ("naive", "informed", "purified-own-model")) > scores["own-model"] + 0.15
    assert row(report.results, attack="as-is", metric="ssim")["value"] > 0.98
