"""How often intervals and verdicts are right with the real suite, on simulated vectors whose best score is known.

    python benchmarks/suite_calibration.py [--studies 100] [--large 5]

calibration.py asks the same of many more studies, with cheap attackers in the suite's place.
"""

import argparse
import tempfile

import numpy as np
from scipy import stats
from sklearn.metrics import roc_auc_score

from privplat import Dataset, Listing, Stored, Vectors, api

WIDTH, MOST_PHOTOS, POPULATION = 4, 5, 200_000


class Cohort(Dataset):
    """People with one to five rows, and an even label."""

    name = "cohort"

    seed: int
    count: int

    def people(self):
        rng = np.random.default_rng([0, self.seed])
        person = np.arange(self.count).repeat(rng.integers(1, MOST_PHOTOS + 1, self.count))
        return person, rng.integers(2, size=self.count)[person], [f"{row:06}" for row in range(len(person))]

    def load(self):
        person, label, files = self.people()
        return Listing(files, None, [*map(str, person)], {"label": [*map(str, label)]})


class Shifted(Stored):
    """Standard normal noise, plus a shift for the label, or one for each person."""

    name = "shifted"

    seed: int
    count: int
    by_label: float = 0
    by_identity: float = 0

    def read(self):
        person, label, files = Cohort(seed=self.seed, count=self.count).people()
        rng = np.random.default_rng([1, self.seed])
        values = rng.normal(size=(len(person), WIDTH)) + self.by_identity * rng.normal(size=(self.count, WIDTH))[person]
        values += self.by_label * label[:, None] / WIDTH**0.5
        return Vectors(files, values.astype(np.float32), private=("names", "order"))


def best_score(target, shift):
    """Of the likelihood ratio, given all of a person's rows."""
    if target == "label":
        photos = np.arange(1, MOST_PHOTOS + 1)
        return np.average(2 * stats.norm.cdf(shift * photos**0.5 / 2) - 1, weights=photos)
    rng, counts = np.random.default_rng(0), np.arange(1, MOST_PHOTOS)
    probes = rng.choice(counts, (POPULATION, 1), p=counts / counts.sum())
    person, stranger, first, second = rng.normal(size=(4, POPULATION, WIDTH))
    same, between = np.arange(POPULATION) % 2 == 0, shift**2
    mean, gallery = shift * person + first / probes**0.5, shift * np.where(same[:, None], person, stranger) + second
    gain = between / (between + 1 / probes)
    known = stats.norm.logpdf(gallery, gain * mean, np.sqrt(1 + between * (1 - gain)))
    return 2 * roc_auc_score(same, (known - stats.norm.logpdf(gallery, 0, np.sqrt(1 + between))).sum(axis=1)) - 1


def studies(target, shift, count, many, folds):
    for seed in range(1000, 1000 + many):
        options = {"dataset": Cohort(seed=seed, count=count), "hide": target, "folds": folds, "seed": seed}
        options["defense"] = Shifted(seed=seed, count=count, **{f"by_{target}": shift})
        with tempfile.TemporaryDirectory() as store:
            report = api.evaluate(
                **options, metric="accuracy" if target == "label" else "auc", store=store, progress=False
            )
        assert not report.failures, report.failures
        yield report.summary[0]


def main():
    arguments = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    arguments.add_argument("--studies", type=int, default=100)
    arguments.add_argument("--large", type=int, default=5, help="studies of 6,000 subjects in which nothing leaks")
    options = arguments.parse_args()
    for target, shift in (("identity", 0.7), ("label", 0.8)) if options.studies else ():
        best = best_score(target, shift)
        covered = [one["low"] <= best <= one["high"] for one in studies(target, shift, 300, options.studies, 1)]
        print(f"{target}: {sum(covered)} of {len(covered)} intervals cover the best score, {best:.3f}", flush=True)
        leaks = [one["verdict"] == "leak" for one in studies(target, 0, 300, options.studies, 1)]
        print(f"{target}: {sum(leaks)} of {len(leaks)} say leak where nothing leaks", flush=True)
    for target in ("identity", "label"):
        for one in studies(target, 0, 6000, options.large, 3):
            print(f"{target}, 6,000 subjects, nothing leaks: {one['verdict']}: {one['reason']}", flush=True)


if __name__ == "__main__":
    main()
