"""The attackers that never train on a release, on planted labels, and the training that their networks share."""

import numpy as np
import pytest
import torch
from conftest import evaluate, scores

from privplat import Context, Dataset, Defense, Listing, Rows, Target, Task
from privplat.core.interface.data import Examples
from privplat.plugins.attacks.pooled import PooledLabel, PooledNaive
from privplat.plugins.models.pretrained import Probe
from privplat.toolkit.heads import logistic_head
from privplat.toolkit.training import one_cycle

MOBILENET = "mobilenetv3_small_100.lamb_in1k"


class Striped(Dataset):
    """The label says whether the stripes stand or lie."""

    name = "striped"

    def load(self):
        rng, way = np.random.default_rng(0), np.arange(120) % 2
        stripes = np.tile(60 + 120 * (np.arange(32) // 4 % 2), (32, 1))
        images = [((stripes.T if one else stripes)[..., None] + rng.integers(60, size=(32, 32, 3))) for one in way]
        files = [f"{number:03}" for number in range(len(way))]
        return Listing(files, [one.astype(np.uint8) for one in images], files, {"way": way.tolist()}, size=32)


class Turn(Defense):
    name = "turn"

    def release(self, images):
        return images.transpose(2, 3)


def test_the_linear_and_the_frozen_attacker_read_a_label_as_undefended_images_taught_them():
    probe = f"attribute:naive,backbone={MOBILENET},probe=64"
    report = evaluate(dataset=Striped(), defense=["none", Turn], attack=["attribute:plain", probe], hide="way", folds=1)
    assert [list(scores(row).values()) for row in report.summary] == [[1, 1], [-1, -1]]


@pytest.mark.parametrize(
    ("attack", "form"),
    [(PooledNaive(of="plain"), lambda logits: logits.softmax(1)), (PooledLabel(of="components"), lambda x: x)],
)
def test_pooling_cancels_two_pushes_in_opposite_directions_however_hard(attack, form):
    truth, people = (np.arange(50) % 2).repeat(2), np.arange(50).repeat(2)
    leads = torch.tensor(2.0 * truth - 1 + np.tile([30, -30], 50)).float()
    alone = Rows(form(torch.stack([-leads, leads], 1) / 2).numpy())
    learn = Examples(alone, people, {"secret": truth})
    task = Task(
        Target("secret", "label", ("a", "b")), learn, alone, alone, None, None, {"alone": alone}, pseudonyms=people
    )
    assert (alone[:].argmax(1).numpy() == truth).mean() == 0.5
    assert (attack.fresh(Context()).guess(task).argmax(1).numpy() == truth).all()


def test_a_probe_leaves_out_unlabelled_images_and_never_answers_a_class_that_it_did_not_see():
    listing = Striped().load()
    images, labels = Rows(np.stack(listing.images[:30]).transpose(0, 3, 1, 2)), np.array([0, 1] * 10 + [-1] * 10)
    hide = (Target("pixels", "pixels"), Target("way", "label", ("a", "b", "c")))
    probe = Probe(backbone=MOBILENET, size=64).fresh(Context())
    probe.fit(Examples(images, np.arange(30), {"way": labels}, hide))
    assert probe.apply(images[:]).argmax(1).tolist() == [0, 1] * 15


@pytest.mark.parametrize(("steps", "warm"), [(1, 1), (2, 1), (10, 2), (40, 6)])
def test_each_learning_rate_rises_in_a_line_and_falls_along_a_cosine(steps, warm):
    optimiser = torch.optim.SGD([{"params": [torch.zeros(1)], "lr": peak} for peak in (1, 3)])
    schedule, rates = one_cycle(optimiser, steps), []
    for _ in range(steps):
        rates.append([group["lr"] for group in optimiser.param_groups])
        optimiser.step()
        schedule.step()
    rising = np.arange(1, warm + 1) / warm
    falling = (1 + np.cos(np.pi * np.arange(steps - warm) / (steps + 1 - warm))) / 2
    assert np.array(rates) == pytest.approx(np.outer([*rising, *falling], [1, 3]))


def test_a_head_is_fitted_even_if_no_subject_can_be_held_out():
    features, labels = np.array([[-1.0], [1.0]]), np.array([0, 1])
    head = logistic_head(features, labels, subjects=labels, seed=0)
    assert (features @ head[1:] + head[0]).argmax(1).tolist() == [0, 1]


def test_a_fit_that_fails_in_the_heads_search_is_not_passed_over(monkeypatch):
    monkeypatch.setattr("privplat.toolkit.heads.STRENGTHS", (1, -1))
    with pytest.raises(ValueError, match="'C' parameter"):
        logistic_head(np.arange(10.0)[:, None], np.arange(10) % 2, np.arange(10), seed=0)
