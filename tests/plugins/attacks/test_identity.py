"""Identity as a target: its lineups, its metrics against scikit-learn, and planted links."""

import numpy as np
import pytest
import torch
from conftest import evaluate, make_folder, row
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from privplat import Attack, Dataset, InputError, Listing, NotApplicable, Target
from privplat.plugins.metrics.histogram import Histogram
from privplat.plugins.metrics.identity import Auc, Cmc, Eer, Rank1, Roc, Tar
from privplat.scoring.statistics import estimate
from privplat.targets.pairs import gallery_lineup
from privplat.toolkit.matching import Matcher

IDENTITY = Target("identity", "identity")


def simulate(seed, people=30, photos=3, separation=1.5, levels=None):
    """Scores in which some people are easy to match, and some resemble everyone."""
    rng = np.random.default_rng(seed)
    subjects = np.concatenate([np.arange(people).repeat(photos), people + np.arange(people // 3)])
    pairs = gallery_lineup(rng.permutation(len(subjects)), subjects).pairs(subjects)
    easy, common = rng.normal(size=(2, subjects.max() + 1))
    probe, gallery = subjects[pairs.probe], subjects[pairs.gallery]
    scores = rng.normal(size=len(probe)) + np.where(
        pairs.same, separation + easy[probe], (common[probe] + common[gallery]) / 2
    )
    return torch.tensor(scores if levels is None else np.round(scores * levels)).float(), pairs, subjects


def value(metric, scores, pairs):
    values = np.asarray(metric.measure(scores, pairs))
    return metric.combine(values, np.ones((1, len(values))))[0]


@given(st.integers(0, 999), st.sampled_from([None, 0.5, 4]))
def test_rates_and_the_curve_agree_with_scikit_learn_with_and_without_ties(seed, levels):
    scores, pairs, _ = simulate(seed, levels=levels)
    far, tar, _ = metrics.roc_curve(pairs.same, scores, drop_intermediate=False)
    assert value(Auc(), scores, pairs) == pytest.approx(metrics.roc_auc_score(pairs.same, scores))
    assert value(Tar(far=0.0123), scores, pairs) == pytest.approx(np.interp(0.0123, far, tar))
    eer = value(Eer(), scores, pairs)
    assert np.interp(eer - 1e-9, far, tar) - 1e-6 <= 1 - eer <= np.interp(eer + 1e-9, far, tar) + 1e-6

    curve = Roc().table(Roc().measure(scores, pairs), IDENTITY)
    between = np.linspace(0.00013, 0.99913, 200)
    assert np.interp(between, curve["far"], curve["tar"]) == pytest.approx(np.interp(between, far, tar), abs=1e-4)


@given(st.integers(0, 999))
def test_ranks_agree_with_scikit_learn(seed):
    scores, pairs, _ = simulate(seed)
    matrix, own = scores.view(-1, pairs.gallery_size), pairs.same.reshape(-1, pairs.gallery_size).argmax(1)
    expected = [metrics.top_k_accuracy_score(own, matrix, k=k, labels=range(pairs.gallery_size)) for k in (1, 2, 5)]
    rates = Cmc().table(Cmc().measure(scores, pairs), IDENTITY)["rate"]
    assert [value(Rank1(), scores, pairs), rates[1], rates[4]] == pytest.approx(expected)
    assert rates[-1] == 1


def test_equal_scores_are_chance():
    scores, pairs, _ = simulate(0, levels=0)
    results = [value(metric, scores, pairs) for metric in (Auc(), Eer(), Tar(far=0.01), Rank1())]
    assert results == pytest.approx([0.5, 0.5, 0.01, 1 / 40])


def test_a_rate_that_the_pairs_cannot_support_is_not_given():
    with pytest.raises(NotApplicable, match="too few pairs"):
        Tar().measure(*simulate(0)[:2])


def test_histograms_count_every_pair():
    scores, pairs, _ = simulate(0)
    table = Histogram().table(Histogram().measure(scores, pairs).numpy(), IDENTITY)
    assert table["groups"]["genuine"] == np.histogram(scores[pairs.same], table["edges"])[0].tolist()
    assert sum(table["groups"]["impostor"]) == (~pairs.same).sum()


@pytest.mark.parametrize("metric", [Auc(), Eer(), Tar(far=0.05)], ids=str)
def test_intervals_cover_the_truth_although_pairs_share_people(metric):
    trials = []
    for seed in range(150):
        scores, pairs, subjects = simulate(seed, people=45)
        values = metric.measure(scores, pairs)
        trials.append(estimate(lambda weights, values=values: metric.combine(values, weights), subjects, seed))
    truth = np.mean([trial.value for trial in trials])
    assert np.mean([trial.low <= truth <= trial.high for trial in trials]) >= 0.92
    assert np.mean([trial.high - trial.low for trial in trials]) < 5 * np.std([trial.value for trial in trials])


class People(Dataset):
    """Each person is a pattern of blocks, seen through noise. The last ten have one photo."""

    name = "people"
    noise: int = 30

    def load(self):
        rng = np.random.default_rng(0)
        patterns = rng.integers(0, 200, (70, 4, 4, 3)).repeat(4, 1).repeat(4, 2)
        people = [*np.arange(60).repeat(3), *range(60, 70)]
        images = [(patterns[one] + rng.integers(0, self.noise, (16, 16, 3))).astype(np.uint8) for one in people]
        files = [f"{number:03}" for number in range(len(people))]
        pairs = [(files[n], files[n + 1]) for n in range(0, 180, 3)]
        pairs += [(files[n], files[n + 3]) for n in range(0, 180, 6)]
        return Listing(files, images, [str(one) for one in people], size=16, pairs=pairs)


class Pixelwise(Matcher):
    variant = "pixelwise"

    def embed(self, rows):
        flat = rows[:].flatten(1)
        return flat - flat.mean(1, keepdim=True)


def test_a_probe_never_meets_its_own_image_and_people_with_one_are_distractors():
    tasks = []

    class Spy(Attack):
        name, targets, specialist = "spy", ("identity",), True

        def guess(self, task):
            tasks.append(task)
            return torch.zeros(len(task.victims), len(task.gallery))

    report = evaluate(dataset=People(), defense="none", attack=Spy, hide="identity")
    assert (sum(len(task.victims) for task in tasks), sum(len(task.gallery) for task in tasks)) == (120, 70)
    assert all(torch.cdist(task.victims[:].flatten(1), task.gallery[:].flatten(1)).min() > 0.1 for task in tasks)
    assert (report.summary[0]["score"], report.summary[0]["gallery"]) == (0, 23)
    rank_1 = row(report.results, metric="rank-1")
    assert rank_1["value"] == pytest.approx(rank_1["floor"]) == pytest.approx(3 / 70, abs=0.001)
    assert (row(report.results, metric="tar")["value"], row(report.results, metric="tar")["note"]) == (
        None,
        "too few pairs",
    )


def test_cosine_links_vectors_and_finds_nothing_in_noise():
    report = evaluate(
        dataset=People(), defense=["thumb", "static", "constant"], attack="matcher:cosine", hide="identity"
    )
    linked, *blank = report.summary
    assert [one["attack"] for one in linked["attackers"]] == [
        f"matcher:cosine,gallery={g}" for g in ("original", "released")
    ]
    assert (min(one["score"] for one in linked["attackers"]), linked["verdict"]) == (1, "leak")
    assert [(one["low"], one["verdict"]) for one in blank] == [(0, "inconclusive")] * 2


def test_a_defense_that_makes_people_their_own_opposites_has_not_hidden_them():
    from privplat import Defense

    class Inverted(Defense):
        name = "inverted"

        def release(self, images):
            return 1 - images

    (summary,) = evaluate(dataset=People(), defense=Inverted, attack=Pixelwise, hide="identity").summary
    assert [one["score"] for one in summary["attackers"]] == [1, 1]


def test_a_change_that_defeats_an_undefended_gallery_is_still_linked_among_releases():
    (summary,) = evaluate(dataset=People(), defense="negative", attack=Pixelwise, hide="identity").summary
    original, released = (one["score"] for one in summary["attackers"])
    assert abs(original) < 0.3 and released == summary["score"] == 1


def test_an_attack_that_builds_on_a_matcher_gets_its_guess_in_the_gallerys_order():
    class Relay(Attack):
        name, targets = "relay", ("identity",)

        def builds_on(self):
            return {"first": "matcher:cosine,gallery=released"}

        def guess(self, task):
            return task.earlier["first"][:]

    assert evaluate(dataset=People(), defense="thumb", attack=Relay, hide="identity").summary[0]["score"] == 1


def test_distractors_and_one_much_photographed_person_do_not_pass_for_many_subjects():
    class Celebrity(People):
        def load(self):
            listing = super().load()
            subjects = ["star"] * 60 + [f"pair{n // 2}" for n in range(16)] + [str(n) for n in range(114)]
            return Listing(listing.files, listing.images, subjects, size=16)

    report = evaluate(dataset=Celebrity(), defense="thumb", attack="matcher:cosine,gallery=released", hide="identity")
    assert sum(row(report.results, metric="histogram")["table"]["groups"]["genuine"]) == 20 + 8
    assert any("rests on about 2," in flag for flag in report.summary[0]["flags"])


def test_fixed_pairs_are_all_scored_and_keep_people_in_one_role():
    report = evaluate(
        dataset=People(), defense="thumb", attack="matcher:cosine,gallery=released", hide="identity", split="pairs"
    )
    groups = row(report.results, metric="histogram")["table"]["groups"]
    assert (sum(groups["genuine"]), sum(groups["impostor"])) == (60, 30)
    assert (row(report.results, metric="auc")["value"], report.summary[0]["verdict"]) == (1, "leak")
    assert row(report.results, metric="rank-1")["note"] == "no gallery"


def test_a_trained_matcher_links_retinas():
    (summary,) = evaluate(
        dataset="phantom",
        defense="none",
        attack=["matcher:trained", "matcher:informed"],
        hide="identity",
        size=32,
        folds=1,
    ).summary
    assert {one["attack"].partition(",")[0] for one in summary["attackers"]} == {"matcher:trained", "matcher:informed"}
    assert min(one["low"] for one in summary["attackers"]) > 0.3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "pairs"}, "fixed pairs"),
        ({"dataset": "phantom:photos=1"}, "two images of one person"),
        ({"dataset": "phantom:subjects=9", "folds": 1}, "at least 5 victims"),
    ],
)
def test_identity_is_refused_where_it_cannot_be_measured(options, message):
    with pytest.raises(InputError, match=message):
        evaluate(defense="none", hide="identity", **options)


def test_identity_is_hidden_by_default_only_where_subjects_have_several_images():
    for photos, expected in ((2, ["pixels", "identity"]), (1, ["pixels"])):
        report = evaluate(
            dataset=make_folder(f"data{photos}", 15, photos), defense="thumb", attack="inversion:linear", keep=[]
        )
        assert [one["target"] for one in report.summary] == expected
