"""How often intervals and verdicts are right, over simulated studies whose true scores are known.

    python benchmarks/calibration.py [--studies 1000]

Each study has new people, with one to five correlated images each. The platform's own split, scores, intervals and
verdict judge attackers that are trained in each fold, each on some of the release's coordinates. An attacker's true
score is the one that it gets on a large new population.
"""

import argparse
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from privplat import Pairs, Target
from privplat.core.data import splits
from privplat.scoring import verdicts
from privplat.scoring.exposure import exposure
from privplat.targets import KINDS
from privplat.targets.membership import MEMBERSHIP

WIDTH, POPULATION = 12, 20_000
TARGETS = {
    "label": Target("label", "label", ("no", "yes")),
    "identity": Target("identity", "identity"),
    "pixels": Target("pixels", "pixels"),
    "membership": MEMBERSHIP,
}


@dataclass(frozen=True)
class World:
    kind: str
    leak: float
    prevalence: float = 0.5

    def people(self, rng, subjects):
        """Each image's label, its pixels, and the part of its release that owes nothing to the target."""
        count = subjects.max() + 1
        person, pixels, other = (rng.normal(size=(count, WIDTH))[subjects] for _ in range(3))
        own = rng.normal(size=(2, len(subjects), WIDTH))
        base = own[0] + (self.leak * person if self.kind == "identity" else other)
        return (rng.random(count) < self.prevalence).astype(int)[subjects], pixels + own[1], base

    def release(self, labels, pixels, base):
        signal = {"pixels": pixels, "identity": 0}.get(self.kind, labels[:, None])
        return base + self.leak * signal

    def train(self, seen, release, labels, pixels, subjects):
        """An attacker that reads the coordinates `seen`."""
        x = release[:, seen]
        if self.kind == "identity":
            twins = np.flatnonzero(subjects[1:] == subjects[:-1])
            weights = np.zeros(WIDTH)
            weights[seen] = (x[twins] * x[twins + 1]).mean(axis=0)
            return weights
        if self.kind == "pixels":
            ridge = np.linalg.solve(x.T @ x + len(x) * np.eye(len(seen)), x.T @ (pixels - pixels.mean(axis=0)))
            return lambda rows: rows[:, seen] @ ridge + pixels.mean(axis=0)
        means = [x[labels == one].mean(axis=0) if (labels == one).any() else x[0] for one in (0, 1)]
        return lambda rows: (rows[:, seen] - (means[0] + means[1]) / 2) @ (means[1] - means[0])


def as_images(rows):
    return torch.from_numpy(rows).float().view(-1, 3, 2, 2)


def assessed(world, attacker, sides, release, pixels, subjects):
    kind, rows = KINDS[world.kind], np.sort(sides.score)
    if world.kind == "identity":
        probes, gallery = (release[np.sort(side)] for side in (sides.lineup.probes, sides.lineup.gallery))
        guess, truth = ((probes * attacker) @ gallery.T).ravel(), sides.lineup.pairs(subjects[rows])
        return kind.assess(torch.from_numpy(guess), None, truth, subjects[rows])
    guess = attacker(release[rows])
    if world.kind == "pixels":
        blind = as_images(pixels[sides.learn].mean(axis=0, keepdims=True))
        return kind.assess(as_images(guess), blind, as_images(pixels[rows]), subjects[rows])
    if world.kind == "membership":
        truth = Pairs(np.arange(len(rows)), None, sides.labels[rows] == 1, len(rows), None)
        return kind.assess(torch.from_numpy(guess), None, truth, subjects[rows])
    scores = torch.from_numpy(np.stack([-guess, guess], axis=1))
    return kind.assess(scores, None, torch.from_numpy(sides.labels[rows]), subjects[rows])


class Population:
    def __init__(self, world):
        self.world = world
        self.labels, self.pixels, base = world.people(np.random.default_rng(1), np.arange(POPULATION).repeat(2))
        self.release = world.release(self.labels, self.pixels, base)

    def score(self, attacker, mean_image):
        if self.world.kind == "pixels":
            return 1 - np.mean((attacker(self.release) - self.pixels) ** 2) / np.mean((mean_image - self.pixels) ** 2)
        if self.world.kind == "identity":
            scores = (self.release[:-1] * self.release[1:]) @ attacker
            return 2 * roc_auc_score(np.arange(len(scores)) % 2 == 0, scores) - 1
        guess = attacker(self.release)
        if self.world.kind == "membership":
            return 2 * roc_auc_score(self.labels, guess) - 1
        return np.mean(guess[self.labels == 1] > 0) + np.mean(guess[self.labels == 0] <= 0) - 1


def study(world, count, attackers, seed, population=None):
    """The evidence, and the strongest attacker's true score."""
    rng, target = np.random.default_rng([2, seed]), TARGETS[world.kind]
    subjects = np.arange(count).repeat(rng.integers(1, 6, count))
    labels, pixels, base = world.people(rng, subjects)
    drawn = world.kind == "membership"
    kind, people = KINDS[world.kind], SimpleNamespace(subjects=subjects, labels={"label": labels}, pairs=None)
    sides = [
        kind.split(target, one.membership if drawn else one.hide, people) for one in splits.roles(subjects, 3, seed)
    ]
    releases = [world.release(side.labels if drawn else labels, pixels, base) for side in sides]
    found, true = [], []
    for number in range(attackers):
        seen, parts, scores = rng.permutation(WIDTH)[: rng.integers(2, WIDTH)], [], []
        for side, release in zip(sides, releases, strict=True):
            own = side.learn
            attacker = world.train(
                seen, release[own], (side.labels if drawn else labels)[own], pixels[own], subjects[own]
            )
            parts.append(assessed(world, attacker, side, release, pixels, subjects))
            scores.append(population.score(attacker, pixels[own].mean(axis=0)) if population else 0)
        values, claims = zip(*parts, strict=True)
        exposed = exposure(kind.questions(list(zip(*claims, strict=True))))
        found.append(verdicts.Attacker(str(number), "informed", np.concatenate(values), exposed, control=1.0))
        true.append(np.mean(scores))
    victims = kind.victims(target, sides, subjects)
    return verdicts.Evidence(kind.scorer(victims, 0), found, count), max(0, *true)


def strongest(evidence, first=None):
    return evidence.scorer.strongest({one.name: one.values for one in evidence.attackers[:first]})


def coverage(studies):
    worlds = [World("label", 0.5), World("label", 0.5, 0.1), World("identity", 0.7), World("pixels", 0.5)]
    for world in [*worlds, World("membership", 0.4, 1 / 3)]:
        population = Population(world)
        runs = [study(world, 200, 3, seed, population) for seed in range(studies)]
        covered = [(best := strongest(evidence)).low <= true <= best.high for evidence, true in runs]
        mean = np.mean([true for _, true in runs])
        print(f"{world}, 200 subjects, true score {mean:.2f}: covered {np.mean(covered):.1%}", flush=True)


def false_alarms(studies):
    for world in [*(World(kind, 0) for kind in TARGETS), World("label", 0, 0.1)]:
        counts = (1, 10, 50) if world.kind == "label" else (1, 10)
        lows = []
        for seed in range(studies):
            evidence, _ = study(world, 200, counts[-1], seed)
            lows.append([strongest(evidence, count).low for count in counts])
        for tolerance in (verdicts.DEFAULT_TOLERANCE, 0):
            rates = ", ".join(f"{rate:.1%}" for rate in (np.array(lows) > tolerance).mean(axis=0))
            print(f"{world}, 200 subjects, tolerance {tolerance}, {counts} attackers: leak {rates}", flush=True)


def power(studies):
    for world, count in (
        (World("label", 0), studies),
        (World("membership", 0), studies // 10),
        (World("label", 0, 0.1), studies // 10),
    ):
        runs = (study(world, 10_000, 10, seed)[0] for seed in range(count))
        outcomes = [verdicts.judge(one, verdicts.DEFAULT_TOLERANCE).verdict for one in runs]
        share = outcomes.count("none-found") / count
        print(f"{world}, 10,000 subjects, 10 attackers, {count} studies: none-found {share:.1%}", flush=True)


def main():
    parts = {part.__name__: part for part in (coverage, false_alarms, power)}
    arguments = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    arguments.add_argument("--studies", type=int, default=1000)
    arguments.add_argument("--only", choices=parts, action="append")
    options = arguments.parse_args()
    for name in options.only or parts:
        parts[name](options.studies)


if __name__ == "__main__":
    main()
