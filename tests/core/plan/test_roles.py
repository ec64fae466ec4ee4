"""Which rows reach an attacker in a real run, read from images that show their own row number."""

import numpy as np
import pytest
import torch
from conftest import evaluate

from privplat import Attack, Dataset, Listing
from privplat.targets.label import Label

pytestmark = pytest.mark.quick

COINS = np.random.default_rng(0).permutation(np.arange(240) % 2)


class Numbered(Dataset):
    name = "numbered"

    def load(self):
        images = [np.full((16, 16, 3), number, np.uint8) for number in range(240)]
        files, subjects = [f"{number:03}" for number in range(240)], [str(number // 2) for number in range(240)]
        return Listing(files, images, subjects, {"coin": COINS.tolist()}, size=16)


def test_victims_come_shuffled_and_their_labels_teach_neither_the_attacker_nor_the_floor(monkeypatch):
    folds, floors, blind = [], [], Label.blind_guess
    monkeypatch.setattr(Label, "blind_guess", lambda *given: floors.append(given[-1].tolist()) or blind(*given))

    class Spy(Attack):
        name, targets, specialist = "spy", ("label",), True

        def guess(self, task):
            own, victims = (
                (rows[:][:, 0, 0, 0] * 255).round().int().numpy() for rows in (task.learn.images, task.victims)
            )
            folds.append((own, victims, task.learn.labels["coin"]))
            return torch.zeros(len(victims), 2)

    evaluate(dataset=Numbered(), defense="none", attack=Spy, hide="coin", metric="accuracy")
    assert len(folds) == 3
    for own, victims, labels in folds:
        assert not set(own // 2) & set(victims // 2) and np.array_equal(labels, COINS[own])
        assert abs(np.corrcoef(victims, np.arange(80))[0, 1]) < 0.4
    assert sorted(floors) == sorted(labels.tolist() for *_, labels in folds)
