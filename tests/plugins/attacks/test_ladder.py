"""Each attacker of the ladder, on a leak that only it can find."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from conftest import evaluate, row, scores, stored
from sklearn import metrics

import privplat
from privplat import Attack, Dataset, Defense, InputError, Listing
from privplat.core.data import splits


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def found(vectors, attack, hide="secret", photos=1, **labels):
    report = evaluate(
        **stored(vectors.astype(np.float32), photos, **labels), attack=attack, hide=hide, folds=1, metric=[]
    )
    assert not report.failures
    return scores(report.summary[0])


def test_a_label_in_the_product_of_two_coordinates_among_many_is_found(rng):
    vectors = rng.normal(size=(900, 64))
    result = found(vectors, ["attribute:quadratic", "attribute:svm"], secret=vectors[:, 7] * vectors[:, 40] > 0)
    assert result["attribute:quadratic"] > 0.85 > 0.3 > result["attribute:svm"]


def test_a_label_in_a_faint_direction_that_no_coordinate_shows_is_found(rng):
    vectors = rng.normal(size=(600, 16))
    secret = vectors[:, 0] > 0
    vectors[:, 0] *= 1e-4
    rotated = vectors @ np.linalg.qr(rng.normal(size=(16, 16)))[0]
    assert found(rotated, "attribute:linear", secret=secret)["attribute:linear"] > 0.75


def test_neighbours_and_the_perceptron_find_a_rare_ring(rng):
    vectors = rng.normal(size=(1200, 2))
    secret = np.linalg.norm(vectors, axis=1) < 0.46
    result = found(vectors, [f"attribute:{name}" for name in ("nearest", "mlp", "linear")], secret=secret)
    assert min(result["attribute:nearest"], result["attribute:mlp"]) > 0.85 > 0.3 > result["attribute:linear"]


def test_the_learned_metric_finds_an_identity_under_loud_noise_in_other_directions(rng):
    person = rng.normal(size=(300, 3)).repeat(3, axis=0) + 0.1 * rng.normal(size=(900, 3))
    vectors = np.hstack([person, 5 * rng.normal(size=(900, 40))]) @ np.linalg.qr(rng.normal(size=(43, 43)))[0]
    result = found(vectors, ["matcher:plain", "matcher:cosine", "matcher:learned"], "identity", photos=3)
    assert result["matcher:learned,gallery=released"] > 0.95 > 0.6 > result["matcher:cosine,gallery=released"]
    assert result["matcher:plain"] < 0.1


def test_pooling_gains_what_averaging_the_noise_should(rng):
    secret = (np.arange(600) % 2).repeat(9)
    vectors = rng.normal(size=(5400, 1)) + 0.6 * secret[:, None]
    result = found(vectors, ["attribute:linear", "attribute:pooled,of=linear"], photos=9, secret=secret)
    assert list(result.values()) == pytest.approx([0.236, 0.632], abs=0.09)  # 2 Phi(0.3) - 1, and 2 Phi(0.9) - 1.


def test_pooling_does_no_harm_where_a_label_changes_from_photo_to_photo(rng):
    secret = rng.integers(2, size=1800)
    vectors = rng.normal(size=(1800, 1)) + 2 * secret[:, None]
    alone, pooled = found(vectors, ["attribute:linear", "attribute:pooled,of=linear"], photos=6, secret=secret).values()
    assert pooled == pytest.approx(alone, abs=0.03)


class Faces(Dataset):
    """Each person is a pattern of blocks, the same in every photo but for faint noise."""

    name = "blocks"
    people: int = 90
    photos: int = 6

    def load(self):
        rng = np.random.default_rng(0)
        patterns = rng.integers(60, 190, (self.people, 2, 2, 3)).repeat(8, 1).repeat(8, 2)
        people = np.arange(self.people).repeat(self.photos)
        images = [(patterns[one] + rng.integers(0, 8, (16, 16, 3))).astype(np.uint8) for one in people]
        return Listing([f"{n:04}" for n in range(len(people))], images, list(map(str, people)), size=16)


def test_pooling_and_a_clean_gallery_beat_noise_on_identity_and_pixels():
    attacks = ["matcher:learned", "matcher:pooled,of=learned", "inversion:linear", "inversion:pooled"]
    report = evaluate(
        dataset=Faces(), defense="thumb:side=2+noise:sigma=0.25", attack=attacks, hide=["identity", "pixels"]
    )
    identity, pixels = map(scores, report.summary)
    single = identity["matcher:learned,gallery=released"]
    assert min(identity["matcher:pooled,of=learned"], identity["matcher:learned,gallery=original"]) > single + 0.1
    assert pixels["inversion:pooled"] > pixels["inversion:linear"] + 0.2


def test_a_naive_attacker_of_vectors_is_fooled_by_what_follows_the_encoder_and_an_informed_one_is_not():
    class Negate(Defense):
        name, accepts = "negate", ("vectors",)

        def release(self, vectors):
            return 1 - vectors

    attacks = ["attribute:plain", "attribute:linear", "inversion:plain", "inversion:linear"]
    report = evaluate(dataset="tones", defense=[("thumb", Negate)], attack=attacks, hide=["tone", "pixels"], folds=1)
    tone, pixels = map(scores, report.summary)
    assert tone == {"attribute:plain": -1, "attribute:linear": 1}
    assert pixels["inversion:plain"] < 0 and pixels["inversion:linear"] > 0.9


@pytest.mark.parametrize("defense", ["random-projection:dims=512", "random-projection:dims=768+pca:dims=512"])
def test_descent_through_a_public_encoder_recovers_what_the_attackers_few_images_do_not_span(defense):
    report = evaluate(
        dataset="tones:subjects=45", defense=defense, attack=["inversion:linear", "inversion:optimise"], folds=1
    )
    error = {one["attack"]: one["value"] for one in report.results if one["metric"] == "mse"}
    # 512 equations fix two thirds of 768 unknowns. A PCA of 15 people keeps next to none of them.
    expected = 1 if "pca" in defense else 1 / 3
    assert error["inversion:optimise"] / error["inversion:linear"] == pytest.approx(expected, abs=0.1)


def test_descent_is_skipped_without_a_public_encoder_and_flagged_without_gradients():
    def through_numpy(images):
        return images.numpy()[:, :, ::4, ::4]

    private, opaque = evaluate(defense=["thumb", through_numpy], attack="inversion:optimise", folds=1).summary
    assert "does not fit" in private["flags"][0] and not private["attackers"]
    assert any("inversion:optimise did not run: the encoder gives no gradients" in flag for flag in opaque["flags"])


@pytest.mark.parametrize("by", ["best", "jpeg", "blur", "resize"])
def test_purifying_undoes_a_perturbation_of_the_finest_detail(by):
    checks = (torch.arange(16)[:, None] + torch.arange(16)) % 2 * 2.0 - 1

    def classify(images):
        lightness = images.mean((1, 2, 3)) - 0.5 + 45 * (images * checks).mean((1, 2, 3))
        return torch.stack([-lightness, lightness], 1)

    class Flip(Defense):
        name = "flip"

        def release(self, images):
            tone = images.mean((1, 2, 3), keepdim=True)
            return tone - (tone - 0.5).sign() * 0.012 * checks.expand_as(images)

        def public(self):
            return {"classifiers": {"tone": classify}}

    attacks = ["attribute:own-model", f"attribute:purified-own-model,by={by}"]
    (summary,) = evaluate(dataset="tones", defense=Flip, attack=attacks, hide="tone", folds=1).summary
    assert list(scores(summary).values()) == [-1, 1] and summary["verdict"] == "leak"


def test_a_recogniser_that_never_saw_a_release_reads_what_inversion_restored():
    attacks = ["attribute:naive", "attribute:restored"]
    report = evaluate(dataset="tones", defense=["negative", "thumb"], attack=attacks, hide="tone", folds=1)
    images, vectors = map(scores, report.summary)
    assert images["attribute:naive"] < -0.9 and images["attribute:restored"] == vectors["attribute:restored"] == 1


def test_a_fixed_shuffle_of_pixels_leaks_everything():
    attacks = ["inversion:linear", "matcher:learned", "attribute:linear"]
    report = evaluate(defense="shuffle", attack=attacks, hide=["pixels", "identity", "eye"])
    assert [one["verdict"] for one in report.summary] == ["leak"] * 3


def test_the_whole_suite_brings_naive_and_informed_attackers_to_every_target_and_release(brief_training):
    hide = ["pixels", "identity", "eye", "membership"]
    report = evaluate(dataset="phantom:subjects=18,photos=2", defense=["none", "pca:dims=8"], hide=hide, folds=1)
    assert not report.failures and len(report.summary) == 8
    for summary in report.summary:
        assert {one["knows"] for one in summary["attackers"]} == {"naive", "informed"}
        assert "suite" not in summary["reason"]


def test_no_defense_scores_at_the_ceiling():
    attacks = ["inversion:linear", "matcher:learned", "attribute:linear"]
    report = evaluate(defense="none", dataset="phantom:subjects=60", attack=attacks, hide=["pixels", "identity", "eye"])
    assert min(one["score"] for one in report.summary) > 0.95


class Memoriser(Defense):
    """Releases noise, and the distance to the nearest training image."""

    name = "memoriser"

    def fit(self, data):
        self.seen = data.images[:].flatten(1)

    def release(self, images):
        distance = torch.cdist(images.flatten(1), self.seen).amin(1, keepdim=True)
        return F.pad(distance, (0, 3)) + 0.5 * self.context.noise(images[:, 0, 0, :4])


def test_membership_is_found_where_the_defense_remembers_and_agrees_with_scikit_learn():
    guesses = []

    class Distance(Attack):
        name, targets = "distance", ("membership",)

        def guess(self, task):
            member = (
                task.query(task.suspects[:])[:, 0] + sum(task.query(task.suspects[:])[:, 0] for _ in range(15)) < 16
            )
            guesses.append((member, -task.victims[:][:, 1]))
            return F.pad(guesses[-1][1][:, None], (1, 0))

    study = {"dataset": "tones:subjects=330", "hide": "membership", "folds": 1}
    report = evaluate(defense=Memoriser, attack=["membership", Distance], **study)
    (summary,) = report.summary
    assert summary["verdict"] == "leak" and min(v for k, v in scores(summary).items() if k != "distance") > 0.95
    assert row(report.results, attack="membership:learned", metric="tpr")["value"] > 0.9
    false, true, _ = metrics.roc_curve(*guesses[0])
    auc, tpr = (row(report.results, attack="distance", metric=name) for name in ("auc", "tpr"))
    assert (auc["value"], auc["floor"]) == pytest.approx((metrics.roc_auc_score(*guesses[0]), 0.5))
    assert (tpr["value"], tpr["floor"]) == pytest.approx((np.interp(0.01, false, true), 0.01))


def test_membership_shows_in_how_well_a_code_fits_its_image_and_not_in_a_fixed_code():
    report = evaluate(dataset="tones", defense=["pca:dims=30", "k-same:k=2", "thumb"], hide="membership", max_leak=0.5)
    assert [one["verdict"] for one in report.summary] == ["leak", "leak", "inconclusive"]
    assert report.summary[2]["low"] == 0
    assert "column called membership" in row(report.summary[2]["findings"], code="members-unknown")["remedy"]


def test_members_are_the_defenders_subjects_and_no_attacker_learns_on_any_folds_victims():
    subjects = np.arange(60).repeat(3)
    folds = splits.roles(subjects, 3, seed=0)
    teachers, victims = (
        {*subjects[np.concatenate([getattr(f.membership, s) for f in folds])]} for s in ("learn", "score")
    )
    assert len(teachers) == len(victims) == 30 and not teachers & victims
    for fold in folds:
        assert np.array_equal(np.flatnonzero(fold.membership.labels), fold.fit)
        assert fold.membership.labels[fold.membership.score].mean() == pytest.approx(1 / 3)


def test_a_column_says_who_trained_a_model_from_elsewhere(rng):
    member = rng.integers(2, size=300)
    vectors = np.float32(rng.normal(size=(300, 8)) * (1 + 2 * member[:, None]))
    study = stored(vectors, Membership=np.array(["No", "YES"])[member]) | {"hide": "membership"}
    (summary,) = evaluate(**study).summary
    assert min(scores(summary).values()) > 0.85 and len(privplat.per_image(privplat.results().iloc[0])) == 300
    with pytest.raises(InputError, match="must hold yes or no, but holds train"):
        evaluate(**stored(vectors, membership=["train"] * 300), hide="membership")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": "membership"}, "not kept"),
        ({"hide": "membership", "keep": "eye", "split": "cv-images"}, "no subject in common"),
        ({"hide": "eye", "attack": "attribute:purified,strength=3"}, "needs by="),
    ],
)
def test_what_cannot_work_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        evaluate(defense="none", **options)


def test_only_an_attack_that_pools_learns_who_is_who_and_the_numbers_say_no_more():
    seen = {}

    class Alone(Attack):
        name, targets = "alone", ("label",)

        def guess(self, task):
            seen[self.name] = task
            return task.victims[:][:, :2] * torch.tensor([0, 1]) + torch.tensor([0.5, 0])

    class Together(Alone):
        name, pools = "together", True

    evaluate(dataset="tones:subjects=60,photos=3", defense="thumb", attack=[Alone, Together], hide="tone", folds=1)
    assert (seen["alone"].pseudonyms, seen["alone"].suspects, seen["alone"].gallery) == (None, None, None)
    pseudonyms, light = seen["together"].pseudonyms, seen["together"].victims[:][:, 0] > 0.5
    assert list(dict.fromkeys(pseudonyms)) == list(range(20))
    assert all(light[pseudonyms == one].unique().numel() == 1 for one in range(20))
