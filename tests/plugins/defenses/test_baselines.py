import io

import numpy as np
import pytest
import torch
from conftest import evaluate
from PIL import Image
from scipy import ndimage, spatial, stats
from skimage import measure
from sklearn import decomposition

from privplat import Attack, Examples, InputError, Rows
from privplat.plugins.defenses.filters import Blur, Jpeg, Pixelate
from privplat.plugins.defenses.k_same import KSame
from privplat.plugins.defenses.noise import DpPix, Noise
from privplat.plugins.defenses.projections import Pca, RandomProjection

IMAGES = torch.randint(256, (12, 3, 20, 20), generator=torch.Generator().manual_seed(0)) / 255


def fitted(defense, values, subjects=None):
    defense.fit(Examples(Rows(values.numpy()), np.arange(len(values)) if subjects is None else subjects))
    return defense


@pytest.mark.parametrize("sigma", [0.5, 2, 50])
def test_blur_agrees_with_scipy(sigma):
    def smoothed(images):
        return ndimage.gaussian_filter(images.numpy(), sigma, axes=(2, 3), mode="constant")

    expected = smoothed(IMAGES) / smoothed(torch.ones_like(IMAGES))
    assert np.allclose(Blur(sigma=sigma).release(IMAGES), expected, atol=1e-5)


@pytest.mark.parametrize("block", [1, 4, 8, 64])
def test_pixelate_agrees_with_scikit_image_also_at_a_ragged_edge(block):
    means = measure.block_reduce(IMAGES.numpy(), (1, 1, block, block), np.nanmean, cval=np.nan)
    expected = means.repeat(block, 2).repeat(block, 3)[..., :20, :20]
    assert np.allclose(Pixelate(block=block).release(IMAGES), expected, atol=1e-5)


def test_jpeg_gives_what_a_saved_file_holds():
    Image.fromarray((IMAGES[0] * 255).round().byte().permute(1, 2, 0).numpy()).save(
        file := io.BytesIO(), "JPEG", quality=30
    )
    assert np.allclose(Jpeg(quality=30).release(IMAGES)[0].permute(1, 2, 0) * 255, Image.open(file), atol=1e-3)


def test_dp_pix_has_the_laplace_scale_that_its_epsilon_needs_in_whole_and_edge_blocks():
    defense = DpPix(epsilon=200, m=4, block=8)
    defense.context.generators = [np.random.default_rng(n) for n in range(2000)]
    noise = defense.release(torch.full((2000, 3, 20, 20), 0.5)) - 0.5
    # Four pixels that go from black to white move the three means of their block by 4 / area each.
    for place, area in (((0, 0), 64), ((0, 19), 32), ((19, 19), 16)):
        assert stats.kstest(noise[:, :, *place].ravel(), stats.laplace(scale=3 * 4 / area / 200).cdf).pvalue > 0.01
    assert len(noise[0, 0].unique()) == 9


def test_k_same_averages_k_people_however_many_photos_one_has():
    people = torch.eye(11).repeat_interleave(torch.tensor([9] + [1] * 10), dim=0)
    defense = fitted(KSame(k=3), people.view(-1, 1, 1, 11), people.argmax(1).numpy())
    shares = defense.averages.flatten(1)
    assert sorted((shares > 0).sum(1).tolist()) == [3, 3, 5] and ((shares > 0).sum(0) == 1).all()
    assert torch.equal(defense.release(defense.averages + 0.01), defense.averages)
    with pytest.raises(InputError, match="only 11 subjects"):
        fitted(KSame(k=12), people.view(-1, 1, 1, 11), people.argmax(1).numpy())


@pytest.mark.parametrize("values", [IMAGES, IMAGES[:, 0, 0, :6]], ids=["images", "vectors"])
def test_pca_agrees_with_scikit_learn(values):
    expected = decomposition.PCA(4, svd_solver="full").fit(values[:9].flatten(1)).transform(values[9:].flatten(1))
    assert np.allclose(fitted(Pca(dims=4), values[:9]).release(values[9:]).abs(), abs(expected), atol=1e-4)


def test_a_random_projection_keeps_distances():
    torch.manual_seed(0)
    projected = fitted(RandomProjection(dims=2000), IMAGES).release(IMAGES)
    assert spatial.distance.pdist(projected) == pytest.approx(spatial.distance.pdist(IMAGES.flatten(1)), rel=0.07)


def test_noise_outside_a_study_cannot_be_drawn_again():
    draws = []
    for _ in range(2):
        torch.manual_seed(0)
        np.random.seed(0)
        draws.append(Noise(sigma=2).release(torch.zeros(200, 50)))
    assert not torch.equal(*draws) and draws[0].std() == pytest.approx(2, rel=0.1)


def test_noise_in_a_study_belongs_to_its_image_and_no_query_replays_it():
    seen = []

    class Replay(Attack):
        name, targets, specialist = "replay", ("pixels",), True

        def guess(self, task):
            queries = [task.query(task.learn.images[:]) for _ in range(2)]
            seen.append(
                [{row.numpy().tobytes() for row in rows} for rows in (task.learn_release[:], task.victims[:], *queries)]
            )
            return task.learn.images[:1].expand(len(task.victims), -1, -1, -1)

    for options in ({}, {"limit": 45}, {"seed": 1}):
        evaluate(dataset="tones:subjects=60", defense="constant+noise+noise", attack=Replay, **options)
    assert len(set().union(*seen[0])) == 80
    whole, part, reseeded = (set().union(*(fold[1] for fold in seen[n : n + 3])) for n in (0, 3, 6))
    assert (len(whole), len(part), part < whole, whole & reseeded) == (60, 45, True, set())
