"""Known answers for `inversion:queried`: a linear map of full rank loses nothing, and others are passed over."""

import numpy as np
import pytest
import torch
from scipy import ndimage
from second_device import DEVICE, SecondDevice

from privplat import Context, Examples, NotApplicable, Rows, Target, Task
from privplat.plugins.attacks.inversion.linear import Linear
from privplat.plugins.attacks.inversion.queried import Queried

LEARN = 30


def scenes(side=8):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(50, 3, side, side)), (0, 0, 1, 1))
    return (128 + 150 * noise).clip(0, 255).astype(np.uint8)


def projection(width, noise=0):
    def release(values):
        matrix = np.random.default_rng(1).normal(size=(values.shape[1], width))
        return values @ matrix + 5 + noise * draws.normal(size=(len(values), width))

    draws = np.random.default_rng(2)
    return release


def score(defense, images=None, attack=Queried, asked=None, device="cpu", runnable=True):
    """The share of the mean image's error that is removed."""
    images, asked = scenes() if images is None else images, [] if asked is None else asked

    def release(pictures):
        return defense(pictures.flatten(1).cpu().numpy()).astype(np.float32)

    def query(pictures):
        assert 0 <= pictures.min().item() <= pictures.max().item() <= 1
        asked.append(len(pictures))
        return Rows(release(pictures), device)[:]

    truth = Rows(images)[:]
    own, victims = (Rows(one, device) for one in np.split(release(truth), [LEARN]))
    examples = Examples(Rows(images[:LEARN], device), np.arange(LEARN))
    task = Task(Target("pixels", "pixels"), examples, own, victims, query, dict, runnable=runnable)
    guess = attack().fresh(Context(device=torch.device(device))).guess(task).cpu()
    return 1 - (guess - truth[LEARN:]).square().sum() / (truth[:LEARN].mean(0) - truth[LEARN:]).square().sum()


@pytest.mark.parametrize("images", [scenes(), scenes(1), scenes()[:, [0, 0, 0]], scenes().astype(np.uint16) * 257])
def test_a_map_of_full_rank_is_undone_from_fewer_pairs_than_pixels(images):
    assert score(projection(400), images) > 0.99


@pytest.mark.parametrize(("width", "noise"), [(16, 0), (64, 0), (64, 0.2)])
def test_it_beats_learning_from_the_pairs_alone(width, noise):
    assert score(projection(width, noise)) > score(projection(width, noise), attack=Linear)


@pytest.mark.parametrize("defense", [lambda x: np.tanh(projection(32)(x - 0.5) - 5), np.zeros_like])
def test_other_releases_cost_three_queries(defense):
    with pytest.raises(NotApplicable, match=r"^$"):
        score(defense, asked=(asked := []))
    assert asked == [3]


def test_a_release_that_was_made_elsewhere_is_passed_over():
    with pytest.raises(NotApplicable, match=r"^$"):
        score(projection(8), runnable=False)


def test_constant_images_come_back_as_they_are():
    assert score(projection(1), np.concatenate([np.zeros_like(scenes()[:LEARN]), scenes()[LEARN:]])) == 0


def test_it_runs_on_the_device():
    with SecondDevice():
        assert score(projection(400), device=DEVICE) > 0.99
