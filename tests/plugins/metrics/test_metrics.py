import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from skimage import metrics as skimage_metrics
from sklearn import metrics as sklearn_metrics

from privplat import Target
from privplat.plugins.datasets.phantom import photograph
from privplat.plugins.metrics.images import Mse, Psnr, Ssim
from privplat.plugins.metrics.labels import R2, Accuracy, BalancedAccuracy, Confusion, Kappa, MacroF1, Mae
from privplat.targets import KINDS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:sklearn")

WANG = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False, "data_range": 1, "channel_axis": 0}
IMAGE_ORACLES = {
    Mse: skimage_metrics.mean_squared_error,
    Psnr: lambda truth, guess: skimage_metrics.peak_signal_noise_ratio(truth, guess, data_range=1),
    Ssim: lambda truth, guess: skimage_metrics.structural_similarity(truth, guess, **WANG),
}
LABEL_ORACLES = {
    Accuracy: sklearn_metrics.accuracy_score,
    BalancedAccuracy: sklearn_metrics.balanced_accuracy_score,
    MacroF1: lambda truth, guess: sklearn_metrics.f1_score(truth, guess, average="macro"),
}


def assert_like_scikit_image(guess, truth):
    for metric, oracle in IMAGE_ORACLES.items():
        expected = [oracle(t.double().numpy(), g.double().numpy()) for g, t in zip(guess, truth, strict=True)]
        assert metric().measure(guess, truth).numpy() == pytest.approx(expected, rel=1e-4, abs=2e-5 * (metric is Ssim))


@given(st.integers(0, 999), st.integers(11, 40), st.integers(11, 40), st.floats(0.01, 1))
def test_image_metrics_agree_with_scikit_image(seed, height, width, noise):
    truth, other = torch.rand(2, 2, 3, height, width, generator=torch.Generator().manual_seed(seed))
    assert_like_scikit_image(truth.lerp(other, noise), truth)


def test_image_metrics_agree_on_smooth_photos_with_black_borders():
    photos = torch.tensor(np.stack([photograph(0, 0), photograph(0, 2), photograph(3, 0)])).permute(0, 3, 1, 2) / 255
    assert_like_scikit_image(photos.roll(1, 0), photos)


def test_an_exact_copy_has_finite_values():
    images = torch.rand(2, 3, 16, 16)
    values = [metric().measure(images, images)[0].item() for metric in (Mse, Psnr, Ssim)]
    assert values == pytest.approx([0, 100, 1], abs=1e-5)


labelled = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4), st.integers(0, 3)), min_size=2, max_size=40)


@given(labelled.filter(lambda rows: any(count for *_, count in rows)))
def test_weighted_label_metrics_agree_with_scikit_learn_on_the_resample(rows):
    truth, guess, counts = np.array(rows).T
    for metric, oracle in LABEL_ORACLES.items():
        values = metric().measure(torch.eye(5)[guess], torch.tensor(truth)).numpy()
        (ours,) = metric().combine(values, counts[None].astype(float))
        assert ours == pytest.approx(oracle(truth.repeat(counts), guess.repeat(counts)))


@given(labelled.filter(lambda rows: len({truth for truth, _, count in rows if count}) > 1))
@example([(0, 1, 1), (1, 4, 2), (4, 4, 3), (3, 0, 1)])  # Nobody has grade 2, which still lies between 1 and 3.
def test_kappa_agrees_with_scikit_learn(rows):
    truth, guess, counts = np.array(rows).T
    values = Kappa().measure(torch.eye(5)[guess], torch.tensor(truth)).numpy()
    options = {"labels": range(5), "weights": "quadratic", "sample_weight": counts}
    expected = sklearn_metrics.cohen_kappa_score(truth, guess, **options)
    assert Kappa().combine(values, counts[None].astype(float))[0] == pytest.approx(expected)


def test_kappa_is_for_more_than_two_classes_in_order():
    cases = {("0", "1", "2+"): True, ("0", "1"): False, ("a", "b", "c"): False, ("1", "2", "x"): False}
    assert {classes: Kappa().suits(Target("t", "label", classes)) for classes in cases} == cases
    assert Kappa().suits(Target("t", "label", ("1 to 3", "4", "5 to 9"), binned=True))


@pytest.mark.parametrize(("metric", "oracle"), [(Mae, "mean_absolute_error"), (R2, "r2_score")])
def test_quantity_metrics_and_their_floors_agree_with_scikit_learn(metric, oracle):
    rng, oracle = np.random.default_rng(0), getattr(sklearn_metrics, oracle)
    truth, counts = 1900 + rng.exponential(20, 50), rng.integers(0, 4, 50)
    guess = truth[:, None] + rng.normal(0, 9, (50, 2))
    values = metric().measure(torch.tensor(guess), torch.tensor(truth)).float().numpy()
    expected = oracle(truth, guess[:, 0], sample_weight=counts)
    assert metric().combine(values, counts[None].astype(float))[0] == pytest.approx(expected, rel=1e-4)
    blind = metric().measure(
        torch.tensor(KINDS["quantity"].blind_guess(None, truth)).expand(50, 2), torch.tensor(truth)
    )
    best = np.full(50, np.median(truth) if metric is Mae else truth.mean())
    assert metric().floor(blind.numpy()) == pytest.approx(oracle(truth, best), abs=1e-3)


@given(labelled)
def test_confusion_agrees_with_scikit_learn(rows):
    truth, guess, _ = np.array(rows).T
    values = Confusion().measure(torch.eye(5)[guess], torch.tensor(truth)).numpy()
    table = Confusion().table(values, Target("t", "label", tuple("abcde")))
    assert table["counts"] == sklearn_metrics.confusion_matrix(truth, guess, labels=range(5)).tolist()


@given(labelled.filter(lambda rows: len({truth for truth, *_ in rows}) > 1))
def test_the_label_score_is_adjusted_balanced_accuracy(rows):
    truth, guess, _ = np.array(rows).T
    values, _ = KINDS["label"].assess(torch.eye(5)[guess], None, torch.tensor(truth), np.arange(len(rows)))
    expected = sklearn_metrics.balanced_accuracy_score(truth, guess, adjusted=True)
    assert KINDS["label"].score.of_sums(KINDS["label"].score.terms(values).sum(0)[None])[0] == pytest.approx(expected)


def test_no_blind_strategy_beats_a_label_floor_and_one_reaches_it():
    rng = np.random.default_rng(0)
    prior = [0.7, 0.2, 0.1]
    truth = rng.choice(3, 20_000, p=prior)
    blind = [rng.choice(3, len(truth), p=odds) for odds in (prior, [1, 0, 0], [1 / 3] * 3, [0.2, 0.3, 0.5])]
    for metric, oracle in LABEL_ORACLES.items():
        floor = metric().floor(np.stack([truth, blind[1]], axis=1))
        assert floor == pytest.approx(max(oracle(truth, guess) for guess in blind), abs=0.01)
