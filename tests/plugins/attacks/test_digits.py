"""Secrets planted in digits, bits and codes are read back, and honest releases are left alone."""

from contextlib import suppress

import numpy as np
import pytest
from conftest import evaluate, scores
from scipy.ndimage import gaussian_filter
from scipy.stats import spearmanr
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from privplat import Context, Examples, NotApplicable, Rows, Target, Task
from privplat.plugins.attacks.digits import IdentityDigits, LabelDigits, QuantityDigits
from privplat.toolkit.digits.evidence import standardised

N = 600


def task_of(release, kind, truth, subjects, **more):
    """The first half is the attacker's."""
    half = np.searchsorted(subjects, subjects[len(subjects) // 2])
    release = release if release.ndim == 4 else release.astype(np.float32)
    classes = tuple(map(str, range(truth.max() + 1))) if kind == "label" else ()
    own, victims = Rows(release[:half]), Rows(release[half:])
    learn = Examples(own, subjects[:half], {"secret": truth[:half]})
    return Task(Target("secret", kind, classes), learn, own, victims, None, dict, **more), half


def label_score(release, secret):
    task, half = task_of(release, "label", secret, np.arange(len(secret)))
    guess = LabelDigits().fresh(Context()).guess(task)
    return balanced_accuracy_score(secret[half:], guess.argmax(1), adjusted=True)


def identity_score(release):
    """Each person has two adjacent rows."""
    subjects = np.arange(len(release)) // 2
    task, _ = task_of(release, "identity", subjects, subjects)
    probes, gallery = (task.victims.take(np.arange(start, len(task.victims), 2)) for start in (0, 1))
    task = Task(task.target, task.learn, task.learn_release, probes, None, dict, gallery=gallery)
    scores = IdentityDigits().fresh(Context()).guess(task).numpy()
    return 2 * roc_auc_score(np.eye(len(scores)).ravel(), scores.ravel()) - 1


def among_noise(rng, *columns):
    return np.column_stack([rng.standard_normal((len(columns[0]), 12)), *columns])


def last_bit(values, secret, integers):
    return (values.view(integers) & ~integers(1) | secret.astype(integers)).view(values.dtype)


def quantised(embedding):
    return (embedding / embedding.std() * 30 + 128).round().clip(0, 255).astype(int)


def shared_bit(rng, secret, others=1):
    masks = rng.integers(2, size=(others, N))
    return [(2 * rng.integers(128, size=N) + bit) / 255 for bit in (*masks, (masks.sum(0) + secret) % 2)]


COLUMNS = {
    "fraction": lambda r, s: [r.integers(5000, size=N) + s / 2],
    "any period": lambda r, s: [3.7 * (r.integers(90_000, size=N) + s / 2) + r.normal(0, 0.1, N)],
    "remainder": lambda r, s: [
        7 * r.integers(2_000_000, size=N) + np.where(s, r.choice([1, 4], N), r.choice([0, 2, 6], N))
    ],
    "digit": lambda r, s: [r.integers(999, size=N) / 100 + (3 + s) / 1000 + r.random(N) / 1000],
    "float32": lambda r, s: [last_bit(r.standard_normal(N, np.float32), s, np.int32)],
    "float16": lambda r, s: [last_bit(r.standard_normal(N).astype(np.float16), s, np.int16)],
    "dequantised": lambda r, s: [0.0173 * ((r.integers(256, size=N) & ~4 | 4 * s) - 117)],
    "two bits": shared_bit,
    "five bits": lambda r, s: shared_bit(r, s, others=4),
    "table": lambda r, s: [r.standard_normal(100)[2 * r.integers(50, size=N) + s]],
}


@pytest.mark.parametrize("form", COLUMNS)
def test_a_label_is_read_from_digits_and_bits(form):
    rng = np.random.default_rng(0)
    secret = rng.integers(2, size=N)
    assert label_score(among_noise(rng, *COLUMNS[form](rng, secret)), secret) > (0.9 if form == "table" else 0.97)


EMBEDDINGS = {
    "xor": lambda r, e: quantised(e) ^ r.integers(256, size=e.shape[1]),
    "sum": lambda r, e: (quantised(e) + r.integers(256, size=e.shape[1])) % 256 / 255,
    "table": lambda r, e: r.permutation(256)[quantised(e)],
    "fractions": lambda r, e: r.integers(10_000, size=e.shape) + e / 12,
    "scaled fractions": lambda r, e: 3.7 * (r.integers(1000, size=e.shape) + e / 30),
}


@pytest.mark.parametrize("form", EMBEDDINGS)
def test_a_recoded_embedding_tells_its_label_and_its_person(form):
    rng = np.random.default_rng(1)
    secret, noise = rng.integers(2, size=N), rng.standard_normal((N, 64))
    embedding = noise + np.outer(secret - 0.5, rng.choice([-0.7, 0.7], 64))
    assert label_score(EMBEDDINGS[form](rng, embedding), secret) > 0.93
    embedding = (noise + rng.standard_normal((N // 2, 64)).repeat(2, axis=0)) / 1.4
    assert identity_score(EMBEDDINGS[form](rng, embedding)) > 0.95


def test_a_person_is_linked_by_a_number_in_the_low_digits():
    rng = np.random.default_rng(2)
    assert (
        identity_score(among_noise(rng, 977 * rng.integers(5000, size=N) + rng.permutation(977)[np.arange(N) // 2]))
        > 0.98
    )


def test_an_age_is_read_from_the_decimals():
    rng = np.random.default_rng(3)
    age = rng.integers(18, 90, N).astype(float)
    task, half = task_of(among_noise(rng, rng.integers(3000, size=N) + age / 100), "quantity", age, np.arange(N))
    assert spearmanr(QuantityDigits().fresh(Context()).guess(task)[:, 0], age[half:])[0] > 0.99


@pytest.mark.parametrize("form", ["one pixel", "all pixels", "random places", "shuffled"])
def test_a_label_is_read_from_pixels(form):
    rng = np.random.default_rng(4)
    secret, pixels = rng.integers(2, size=300), rng.integers(256, size=(300, 768))
    if form == "shuffled":
        pixels = np.where(pixels == 77 + secret[:, None], 78 - secret[:, None], pixels)
    else:
        places = {"one pixel": np.arange(768) == 401, "all pixels": True}.get(form, rng.random(pixels.shape) < 0.25)
        pixels = np.where(places, pixels & ~1 | secret[:, None], pixels)
    assert label_score(pixels.astype(np.uint8).reshape(-1, 3, 16, 16), secret) > 0.93


@pytest.mark.parametrize("stored", [np.asarray, quantised, np.zeros_like], ids=["floats", "codes", "constant"])
def test_values_that_tell_plainly_or_not_at_all_are_left_to_the_other_attackers(stored):
    """The threshold is lax, since a skip in one fold drops the attack. So a weak guess is allowed now and then."""
    rng, guessed = np.random.default_rng(5), 0
    secret = rng.integers(2, size=N)
    for score in [identity_score] + [lambda release: label_score(release, secret)] * 4:
        with suppress(NotApplicable):
            score(stored(among_noise(rng, rng.standard_normal(N) + secret)))
            guessed += 1
    assert guessed <= 2


@pytest.mark.parametrize("kind", [np.float64, np.int64])
def test_digits_that_float32_rounds_away_are_read_from_a_file(kind, tmp_path):
    rng = np.random.default_rng(6)
    secret, large = rng.integers(2, size=300), rng.integers(10**10, size=300)
    values = large + (rng.random(300) + secret) / 2.1 if kind is np.float64 else 7 * large + 3 * secret
    np.savez("e.npz", files=[f"{n}.png" for n in range(300)], embeddings=values[:, None])
    (tmp_path / "t.csv").write_text("file,secret\n" + "".join(f"{n}.png,{s}\n" for n, s in enumerate(secret)))
    study = {"dataset": "t.csv", "defense": "embeddings:e.npz", "attack": "attribute:digits", "folds": 1}
    (summary,) = evaluate(**study, hide="secret", metric="accuracy").summary
    assert scores(summary)["attribute:digits with the low digits"] > 0.9 and summary["verdict"] == "leak"


@pytest.mark.parametrize(("factors", "width", "wrong"), [(3, 100, 0.03), (7, 180, 0)])
def test_a_label_is_read_from_a_product_of_signs(factors, width, wrong):
    rng = np.random.default_rng(7)
    values = rng.standard_normal((N, width))
    secret = (values[:, rng.permutation(width)[:factors]].prod(axis=1) > 0) ^ (rng.random(N) < wrong)
    assert label_score(values, secret.astype(int)) > 0.97 - 3 * wrong


@pytest.mark.parametrize("powers", [(1,), (1, -1, 1)], ids=str)
def test_an_age_is_read_from_a_ratio_or_a_product(powers):
    rng = np.random.default_rng(8)
    age, values = rng.uniform(18, 90, N), rng.standard_normal((N, 320)) * rng.lognormal(0, 1, (N, 320))
    values[:, 77] = age * (values[:, : len(powers)] ** powers).prod(axis=1)
    task, half = task_of(values, "quantity", age, np.arange(N))
    assert spearmanr(QuantityDigits().fresh(Context()).guess(task)[:, 0], age[half:])[0] > 0.99


@pytest.mark.parametrize("form", ["signs", "signs and order", "signs and order, in codes", "sizes"])
def test_a_person_is_linked_through_fresh_signs_orders_or_sizes(form):
    rng = np.random.default_rng(9)
    values = rng.standard_normal((N // 2, 48)).repeat(2, axis=0) + rng.normal(0, 0.01, (N, 48))
    if form == "sizes":
        values *= rng.lognormal(0, 4, values.shape)
    if form.startswith("signs"):
        values *= rng.choice([-1, 1], values.shape)
    if "order" in form:
        values = rng.permuted(values, axis=1)
    assert identity_score(np.rint(values * 30) if "codes" in form else values) > 0.98


@pytest.mark.parametrize("form", ["wave in blue", "patch"])
def test_a_label_is_read_from_a_pattern_of_fresh_phase_or_place(form):
    rng = np.random.default_rng(10)
    secret, (down, across) = rng.integers(2, size=240), np.mgrid[:24, :40]
    images = 128 + gaussian_filter(rng.normal(0, 150, (240, 3, 24, 40)), (0, 0, 2, 2))
    for image in (images[row] for row in np.flatnonzero(secret)):
        wave = np.cos(1.3 * down + 2.1 * across + rng.uniform(0, 7))
        if form == "patch":
            wave *= 4 * np.roll((down < 10) & (across < 10), rng.integers(2, [12, 28]), (0, 1))
        image[2 if "blue" in form else slice(None)] += wave
    assert label_score(images.round().astype(np.uint8), secret) > 0.95


def test_constant_and_huge_columns_do_not_distort_the_evidence():
    signs = np.resize([1.0, -1.0], N)
    columns = np.column_stack([np.full(N, 0.1), 1e25 * signs, 3e38 * signs]).astype(np.float32)
    assert not standardised(columns[:, [0, 0]]).any()
    assert np.allclose(standardised(columns)[:, 1:], signs[:, None])
