"""The attacks that compare images directly: by correlation, and by keypoints."""

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from conftest import evaluate
from PIL import Image
from second_device import DEVICE, SecondDevice
from sklearn.metrics import roc_auc_score

from privplat import Context, Examples, NotApplicable, Rows, Target, Task
from privplat.plugins.attacks.correlation import Correlation
from privplat.plugins.attacks.keypoints import KeypointMatcher
from privplat.toolkit import filters
from privplat.toolkit.galleries import own_sample
from privplat.toolkit.imitation import Imitation
from privplat.toolkit.keypoint_gallery import KeypointGallery
from privplat.toolkit.keypoints import CHANGES, detect


def loaded(files, side):
    images = [np.asarray(Image.open(file).convert("RGB").resize((side, side))) for file in files]
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255


@pytest.fixture(scope="module")
def faces(real_data):
    return loaded(sorted(real_data.glob("london/*/*.jpg"), key=lambda file: file.name), 32)


@pytest.fixture(scope="module")
def eyes(real_data):
    """Both photos of the left eye of 20 patients."""
    return loaded(sorted(real_data.glob("deepdrid/*/*validation/Images/*/*_l[12].jpg"))[:40], 224)


def task_of(images, defense, own, gallery="original", query=None, device="cpu"):
    """Consecutive images are of one person. The first `own` are the attacker's, and probe n belongs to gallery n."""

    def refuse(images):
        raise NotApplicable("it cannot be run")

    def rows(values):
        return Rows(values.numpy(), device)

    torch.manual_seed(0)
    released = defense(images)
    return Task(
        Target("identity", "identity"),
        Examples(rows(images[:own]), np.arange(own) // 2),
        rows(released[:own]),
        rows(released[own + 1 :: 2]),
        query or refuse,
        dict,
        runnable=query is not None,
        gallery=rows((images if gallery == "original" else released)[own::2]),
    )


def guess(attack, images, defense, own, gallery="original", query=None):
    return attack(gallery=gallery).fresh(Context()).guess(task_of(images, defense, own, gallery, query)).numpy()


def rank1(scores):
    return (scores.argmax(1) == np.arange(len(scores))).mean()


def auc(scores):
    return roc_auc_score(np.eye(len(scores)).ravel(), scores.ravel())


def pearson(probes, gallery):
    return np.corrcoef(probes.flatten(1), gallery.flatten(1))[: len(probes), len(probes) :]


def blurred(images):
    return filters.blur(images, 3)


def mosaic(images):
    return filters.enlarged(filters.block_means(images, 7), 7, images)


def partly_blurred(images):
    changed = images.clone()
    changed[..., 6:27, 8:24] = blurred(images)[..., 6:27, 8:24]
    return changed


def shuffled(images):
    return images.flatten(2)[..., np.random.default_rng(0).permutation(32 * 32)].view_as(images)


def noisy(images):
    return images + 0.05 * torch.randn_like(images)


def turned(images):
    return torch.stack([one.rot90(int(torch.randint(4, ())), (1, 2)) for one in images])


def high_passed_and_moved(images):
    """Turned by any angle, scaled and shifted, and half of the time mirrored or negated."""
    count = len(images)
    turns = torch.polar(0.85 + 0.3 * torch.rand(count), 7 * torch.rand(count))
    x, y = 0.2 * torch.rand(2, count) - 0.1
    warp = torch.stack([turns.real, -turns.imag, x, turns.imag, turns.real, y], 1).view(count, 2, 3)
    warp[:, 0] *= torch.randn(count, 1).sign()
    detail = 0.5 + 3 * (images - filters.blur(images, 2)) * torch.randn(count, 1, 1, 1).sign()
    return F.grid_sample(detail.clamp(0, 1), F.affine_grid(warp, images.shape, False), align_corners=False)


@pytest.mark.parametrize("defense", [blurred, mosaic, partly_blurred, lambda images: 1 - images.flip(1, 3)])
def test_the_imitation_of_a_linear_defense_holds_for_other_people(faces, defense):
    wanted = defense(faces[40:])
    error = F.mse_loss(Imitation(faces[:40], defense(faces[:40]))(faces[40:]), wanted)
    assert error < 0.02 * wanted.var(0).mean()


@pytest.mark.parametrize("defense", [blurred, mosaic, partly_blurred])
def test_without_running_the_defense_it_beats_correlating_a_gallery_that_was_treated_alike(faces, defense):
    scores, probes, gallery = guess(Correlation, faces, defense, 68), defense(faces[69::2]), faces[68::2]
    for rival in (pearson(probes, gallery), pearson(probes, defense(gallery))):
        assert rank1(scores) > rank1(rival) + 0.1 and auc(scores) > auc(rival)


@pytest.mark.parametrize("defense", [shuffled, lambda images: noisy(shuffled(images))], ids=["fixed", "random"])
def test_a_defense_that_cannot_be_imitated_is_run_on_the_gallery(faces, defense):
    assert rank1(guess(Correlation, faces, defense, 68, query=defense)) > 0.7


@pytest.mark.parametrize(
    ("defense", "most"), [(lambda images: images + 0.004 * torch.randn_like(images), 0), (noisy, 8), (turned, 8)]
)
def test_a_defense_is_barely_run_where_that_cannot_help(faces, defense, most):
    asked = []
    scores = guess(Correlation, faces, defense, 68, query=lambda images: asked.append(len(images)) or defense(images))
    task = task_of(faces, defense, 68)
    assert sum(asked) <= most and auc(scores) > auc(pearson(task.victims[:], task.gallery[:])) - 0.01


def test_with_few_people_it_keeps_up_with_a_gallery_that_was_treated_alike(faces):
    alike = pearson(mosaic(faces[13::2]), mosaic(faces[12::2]))
    assert auc(guess(Correlation, faces, mosaic, 12)) > auc(alike) - 0.01


def test_with_few_people_a_random_turn_is_not_imitated(faces):
    task = task_of(faces, turned, 8)
    assert guess(Correlation, faces, turned, 8) == pytest.approx(pearson(task.victims[:], task.gallery[:]), abs=1e-4)


def test_with_nobody_to_learn_from_it_is_pearsons_correlation(faces):
    assert guess(Correlation, faces, blurred, 2) == pytest.approx(pearson(blurred(faces[3::2]), faces[2::2]), abs=1e-4)


def test_correlation_finds_nothing_in_noise(faces):
    assert auc(guess(Correlation, faces, torch.rand_like, 68, query=torch.rand_like)) == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("gallery", ["original", "released"])
def test_keypoints_link_eyes_that_were_high_passed_and_moved(eyes, gallery):
    assert rank1(guess(KeypointMatcher, eyes, high_passed_and_moved, 16, gallery)) > 0.8


def test_keypoints_meet_a_gallery_that_went_through_the_defense_if_originals_do_not_match(eyes):
    def squashed(images):
        return F.pad(F.avg_pool2d(images, (2, 1)), (0, 0, 56, 56))

    assert rank1(guess(KeypointMatcher, eyes[:20], squashed, 4, query=squashed)) > 0.6


def test_changed_keypoints_are_those_of_the_changed_image(eyes):
    image = eyes[:1]
    gallery = KeypointGallery(detect(Rows(image.numpy())))
    changed = detect(Rows(torch.cat([image, 1 - image, image.flip(3), 1 - image.flip(3)]).numpy()))
    scores = np.hstack([gallery.scores(one, CHANGES) for one in changed])
    assert scores.diagonal().min() > 100 and scores[~np.eye(4, dtype=bool)].max() < 10


def test_keypoints_are_the_same_with_any_number_of_threads(eyes, monkeypatch):
    before, found = cv2.getNumThreads(), []
    for threads in (1, 3):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        probe, *gallery = detect(Rows(eyes[:6].numpy()))
        found.append(KeypointGallery(gallery).scores(probe, CHANGES))
    assert np.array_equal(*found) and len(np.unique(found[0])) == found[0].size and cv2.getNumThreads() == before


@pytest.mark.parametrize("gallery", ["original", "released"])
def test_keypoints_give_up_where_a_persons_photos_share_nothing(gallery):
    images = torch.rand(70, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    with pytest.raises(NotApplicable, match=r"^$"):
        guess(KeypointMatcher, images, torch.clone, 64, gallery)


@pytest.mark.parametrize("attack", [Correlation, KeypointMatcher])
@pytest.mark.parametrize("shape", [(1, 1), (1, 300), (2, 2), (24, 40)])
@pytest.mark.parametrize("defense", [torch.zeros_like, blurred])
def test_odd_images_give_finite_scores_on_the_device_or_are_excused(attack, shape, defense):
    images = torch.rand(20, 3, *shape, generator=torch.Generator().manual_seed(0))
    task = task_of(images, defense, 16, device=DEVICE)
    with SecondDevice():
        try:
            scores = attack(gallery="original").fresh(Context(device=DEVICE)).guess(task)
        except NotApplicable as excuse:
            assert attack is KeypointMatcher and not str(excuse)
        else:
            assert scores.shape == (2, 2) and scores.device == DEVICE and scores.isfinite().all()


def test_the_sample_prefers_people_with_several_photos_and_takes_few_of_each():
    subjects = np.array([7] * 9 + [1, 2, 3] + [5] * 2)
    assert sorted(subjects[own_sample(subjects, 6, 0)]) == [5, 5, 7, 7, 7, 7]
    assert len(set(own_sample(subjects, 99, 0))) == 9


def test_both_run_in_a_study_with_both_galleries():
    attacks = ["matcher:correlation", "matcher:keypoints"]
    report = evaluate(defense="blur:sigma=0.5", attack=attacks, hide="identity", size=40, folds=1)
    assert not report.failures and len({one["attack"] for one in report.results}) == 4
