"""The defenses that are meant to last: against theory, an oracle, and planted attributes."""

import numpy as np
import pytest
import torch
from conftest import evaluate, scores, stored
from scipy import linalg, stats
from skimage.metrics import structural_similarity
from sklearn.linear_model import LogisticRegression

from privplat import Attack, Context, Examples, Rows, Target, testing
from privplat.core.interface.context import seeded
from privplat.plugins.defenses.bottleneck import Bottleneck
from privplat.plugins.defenses.erase import Erase
from privplat.plugins.defenses.k_attribute.robust import Robust
from privplat.plugins.defenses.obfuscator import Obfuscator
from privplat.toolkit import filters, principal

MOBILENET = "mobilenetv3_small_100.lamb_in1k"


def label(name, classes):
    return Target(name, "label", tuple("abcdefgh"[:classes]))


def fitted(defense, values, labels, hide=(), keep=(), models=None, **features):
    defense = defense.fresh(Context())
    defense.models = models
    with seeded(0, defense.context.device):
        defense.fit(Examples(Rows(values), np.arange(len(values)), labels, hide, keep, features))
    return defense


@pytest.mark.parametrize(("epsilon", "classes"), [(1, [5]), (3, [2]), (2, [2, 3])])
def test_no_release_of_the_bottleneck_is_more_than_e_to_the_epsilon_likelier_for_any_other_image(epsilon, classes):
    rng, count = np.random.default_rng(0), 20_000
    labels = {str(n): rng.integers(width, size=200) for n, width in enumerate(classes)}
    pooled = np.hstack([np.eye(width)[labels[str(n)]] for n, width in enumerate(classes)]).astype(np.float32)
    keep = tuple(label(str(n), width) for n, width in enumerate(classes))
    defense = fitted(Bottleneck(epsilon=epsilon), pooled, labels, keep=keep, pooled=Rows(pooled))
    defense.context.generators = [rng] * count
    # The second image has another class of every label, and features far beyond any in training.
    other = next(one for one in pooled if not (one * pooled[0]).any())
    releases = [defense.release(None, torch.tensor(one).expand(count, -1)).numpy() for one in (pooled[0], 1e6 * other)]
    outcomes, outcome = np.unique(np.concatenate(releases), axis=0, return_inverse=True)
    first, second = (np.bincount(part, minlength=len(outcomes)) for part in np.split(outcome.ravel(), 2))
    assert len(outcomes) == np.prod(classes) and np.abs(np.log(first / second)).max() == pytest.approx(epsilon, abs=0.1)
    odds = np.exp(epsilon / len(classes))
    expected = np.prod([odds / (odds + width - 1) for width in classes])
    assert stats.binomtest(int((releases[0] == pooled[0]).all(1).sum()), count, expected).pvalue > 0.001


def test_the_bottleneck_keeps_its_task_as_far_as_epsilon_lets_it_and_is_not_told_of_an_unseen_one():
    sweep = f"bottleneck:backbone={MOBILENET},size=32,epsilon=0.01/8"
    report = evaluate(dataset="tones", defense=sweep, attack="attribute:linear", keep="tone", unseen="coin", folds=1)
    found = [one["score"] for one in report.summary]
    assert found[2] > 0.9 and max(found[0], found[1], found[3]) < 0.35
    assert {one["tuned_for"] for one in report.summary} == {"keep tone"}


def test_erase_is_the_closed_form_of_the_paper_and_leaves_every_class_the_same_mean():
    rng = np.random.default_rng(0)
    labels = {"two": rng.integers(2, size=300), "three": rng.integers(3, size=300)}
    concept = np.hstack([np.eye(2)[labels["two"]], np.eye(3)[labels["three"]]])
    x = ((rng.normal(size=(300, 8)) @ rng.normal(size=(8, 8)) + concept @ rng.normal(size=(5, 8))) + 5).astype("f")
    hide = (label("two", 2), label("three", 3))
    erased, half = (fitted(Erase(share=one), x, labels, hide).release(torch.tensor(x)).numpy() for one in (1, 0.5))
    centred = x - x.mean(0, dtype=float)
    whiten = np.linalg.inv(linalg.sqrtm(centred.T @ centred))
    telling = linalg.orth(whiten @ centred.T @ concept, 1e-6)
    assert erased == pytest.approx(x - centred @ whiten @ telling @ telling.T @ np.linalg.inv(whiten), abs=1e-4)
    assert np.abs((concept - concept.mean(0)).T @ erased / 300).max() < 1e-5
    assert half == pytest.approx((x + erased) / 2, abs=1e-4)


@pytest.mark.parametrize("shape", [(150, 60), (60, 150)])
def test_erase_is_the_closed_form_at_sizes_where_attackers_approximate(shape, monkeypatch):
    monkeypatch.setattr(principal, "EXACT_ROWS", 16)
    monkeypatch.setattr(principal, "EXACT_COLUMNS", 32)
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=shape[0])
    x = (rng.normal(size=shape) + truth[:, None] * (np.arange(shape[1]) < 3)).astype("f")
    erased = fitted(Erase(), x, {"t": truth}, (label("t", 3),)).release(torch.tensor(x)).numpy()
    # On its own data, LEACE takes away the part that is explained by the labels' least-squares prediction.
    centred = x - x.mean(0, dtype=float)
    predicted = linalg.orth(centred @ np.linalg.lstsq(centred, np.eye(3)[truth], rcond=1e-9)[0], 1e-6)
    assert erased == pytest.approx(x - predicted @ predicted.T @ centred, abs=1e-5)
    assert np.ptp([erased[truth == one].mean(0) for one in range(3)], axis=0).max() < 1e-5


def test_erase_copes_with_missing_labels_and_with_constant_and_faint_coordinates():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=200)
    x = np.column_stack([1e3 * rng.normal(size=200), np.ones(200), 1e-6 * (truth + 0.1 * rng.normal(size=200))])
    known = np.where(np.arange(200) % 4, truth, -1)
    erased = fitted(Erase(), x.astype("f"), {"t": known}, (label("t", 2),)).release(torch.tensor(x).float()).numpy()
    assert abs(erased[known == 1, 2].mean() - erased[known == 0, 2].mean()) < 1e-10 and (erased[:, 1] == 1).all()


def test_after_erase_a_linear_attacker_fails_and_one_that_reads_the_spread_does_not():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=900)
    study = stored(rng.normal(size=(900, 6)) * (1 + 2 * truth[:, None]) + 6 * truth[:, None], t=truth)
    study["defense"] += "+erase:share=0/1"
    report = evaluate(**study, hide="t", attack=["attribute:linear", "attribute:svm"], size=None)
    before, after = map(scores, report.summary)
    assert before["attribute:linear"] > 0.9 and after["attribute:linear"] < 0.15 and after["attribute:svm"] > 0.7


class Stripes:
    """Reads the hidden label from the tilt of brightness across the image, and the kept one from that down it."""

    def apply(self, images):
        across, down = (images.mean((1, other)) @ torch.linspace(-1, 1, 16) for other in (2, 3))
        return 10 * torch.stack([-across, across, -down, down], 1)


def tilted(count, slope):
    rng, ramp = np.random.default_rng(0), np.linspace(-slope, slope, 16)
    hidden, kept = rng.integers(2, size=(2, count))
    tilts = (2 * hidden - 1)[:, None, None] * ramp + (2 * kept - 1)[:, None, None] * ramp[:, None]
    images = rng.uniform(0.35, 0.65, (count, 1, 1, 1)) + tilts[:, None] + rng.normal(0, 0.04, (count, 3, 16, 16))
    return (255 * images).round().astype(np.uint8), {"hidden": hidden, "kept": kept}


GOALS = ((label("hidden", 2),), (label("kept", 2),))


def test_the_robust_perturbation_follows_a_coin_through_jpeg_within_its_ssim():
    images, labels = tilted(200, 0.01)
    defense, originals = fitted(Robust(ssim=0.9), images, labels, *GOALS, {"0": Stripes()}), Rows(images)[:]
    defense._surrogates.append(Stripes().apply)
    defense.context.generators = [np.random.default_rng(0)] * 200
    released = defense.release(originals)
    answers = Stripes().apply(filters.jpeg(released, 75)).view(-1, 2, 2).argmax(2).numpy()
    assert (answers[:, 0] == np.random.default_rng(0).normal(size=(200, 4))[:, :2].argmax(1)).all()
    assert 0.4 < (answers[:, 0] == labels["hidden"]).mean() < 0.6 and (answers[:, 1] == labels["kept"]).mean() > 0.95
    settings = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1, "channel_axis": 0}
    alike = [structural_similarity(a, b, **settings) for a, b in zip(originals.numpy(), released.numpy(), strict=True)]
    assert min(alike) > 0.9 - 1e-4 and torch.equal(released, (released * 255).round() / 255)


def test_the_robust_perturbation_turns_a_linear_classifier_that_it_never_saw():
    images, labels = tilted(600, 0.015)
    known = {"hidden": labels["hidden"][:200], "kept": np.full(200, -1)}
    defense = fitted(Robust(), images[:200], known, *GOALS, {"0": Stripes()})
    naive = LogisticRegression(max_iter=500).fit(images[200:400].reshape(200, -1) / 255, labels["hidden"][200:400])
    originals, state = Rows(images[400:])[:], defense.state()
    defense.context.generators = [np.random.default_rng(0)] * 200
    before, after = (
        naive.score(one.flatten(1), labels["hidden"][400:]) for one in (originals, defense.release(originals))
    )
    assert before > 0.9 and 0.4 < after < 0.6

    saved_by_0_2 = Robust().fresh(Context())
    saved_by_0_2.models = {"0": Stripes()}
    saved_by_0_2.load({name: state[name] for name in ("classes", "hidden")})
    saved_by_0_2._surrogates.append(Stripes().apply)
    assert not torch.equal(saved_by_0_2.release(originals[:4]), originals[:4])


def test_the_obfuscators_strength_decides_whether_a_planted_label_survives_and_the_kept_one_does():
    images, labels = tilted(512, 0.1)
    known, found = {name: column[:256] for name, column in labels.items()}, []
    for strength in (0, 3):
        defense = Obfuscator(strength=strength, code=4, epochs=40)
        defense = fitted(defense, images[:256], known, *GOALS, {"classifier": Stripes()})
        defense.context.generators = [np.random.default_rng(0)] * 256
        released = defense.release(Rows(images[256:])[:])
        answers = Stripes().apply(released).view(-1, 2, 2).diff()[..., 0].numpy()
        brightness = np.corrcoef(released.mean((1, 2, 3)), images[256:].mean((1, 2, 3)))[0, 1]
        found.append(
            [abs(np.corrcoef(one, labels[name][256:])[0, 1]) for one, name in zip(answers.T, labels, strict=True)]
        )
        assert brightness > 0.8
    assert min(found[0]) > 0.9 and found[1][0] < 0.3 and found[1][1] > 0.9


@pytest.mark.parametrize(
    ("defense", "options"),
    [(Erase(), {}), (Bottleneck(backbone=MOBILENET, size=32), {"keep": "grade"})],
    ids=["erase", "bottleneck"],
)
def test_they_keep_the_contract(defense, options):
    testing.check_defense(defense, **options)


@pytest.mark.parametrize("defense", ["pca+erase", "obfuscator", "k-attribute:robust", "bottleneck"])
def test_each_says_which_label_it_lacks(defense):
    (failure,) = evaluate(defense=defense, attack="inversion:linear").failures
    assert "a label column" in failure


def test_a_matcher_practises_on_images_of_the_size_that_its_gallery_has():
    class Sizes(Attack):
        name, targets, specialist = "sizes", ("identity",), True

        def guess(self, task):
            assert task.learn.images.shape[-1] == task.gallery.shape[-1] == 32
            return torch.zeros(len(task.victims), len(task.gallery))

    assert evaluate(defense=f"encoder:{MOBILENET},size=32", attack=Sizes, hide="identity", folds=1).results


def test_the_likelihood_matcher_links_as_far_as_the_noise_allows_and_needs_a_public_encoder():
    study = {"dataset": "phantom:subjects=120", "hide": "identity", "metric": "auc", "folds": 1}
    defenses = ["pca:dims=16+noise:sigma=0.02/100", "thumb"]
    faint, loud, closed = evaluate(defense=defenses, attack="matcher:likelihood", **study).summary
    assert faint["verdict"] == "leak" and loud["low"] < 0.05 and not closed["attackers"]
