"""A plugin that does not come back whole from its saved state fails, and a sound one never does."""

import numpy as np
import torch
from conftest import evaluate
from torch import nn

from privplat import Defense, Model
from privplat.plugins.defenses.k_attribute import KAttribute


class Learner:
    """A small network, with one way to get saving wrong, or an unusual way to get it right."""

    way: str = "sound"

    def build(self):
        if self.way == "fixed seed":
            torch.manual_seed(0)
        return nn.Sequential(nn.Flatten(), nn.Linear(768, 8), nn.BatchNorm1d(8), nn.Dropout(0.5))

    def fit(self, data):
        self.network = self.build()
        if self.way != "untrained":
            self.network[1].weight.data += 0.01 * torch.randn(8, 768)
        if self.way != "left training":
            self.network.eval()
        if self.way == "ready only when loaded":
            self.weights = vars(self).pop("network").state_dict()

    def state(self):
        return self.weights if self.way == "ready only when loaded" else self.network.state_dict()

    def load(self, state):
        if self.way == "loads nothing":
            return
        self.network = self.build().train(self.way == "no eval")
        if self.way not in ("forgets", "fixed seed", "untrained"):
            self.network.load_state_dict(state)
        self.loaded = True


class Net(Learner, Defense):
    name = "net"
    noise: str = "none"

    def release(self, images):
        code = self.network(images)
        draws = {
            "none": lambda: 0,
            "context": lambda: self.context.noise(code),
            "global": lambda: torch.randn_like(code),
            "own": lambda: torch.tensor(np.random.default_rng().normal(size=code.shape)),
        }
        return code + 0.2 * draws[self.noise]()


class SlowNet(Net):
    name = "slow-net"
    slow = True


class Features(Learner, Model):
    name = "features"

    def apply(self, images):
        return self.network(images)


class Using(Defense):
    name = "using"
    way: str

    def uses(self, hide, keep):
        return {"features": Features(way=self.way)}

    def release(self, images):
        return self.models["features"].apply(images)


def failures(*defenses):
    return evaluate(defense=list(defenses), attack="inversion:linear", metric="mse", folds=1).failures


def test_lost_weights_fail_the_fit_with_what_to_fix():
    broken = [Net(way=way) for way in ("forgets", "fixed seed", "untrained", "no eval", "loads nothing")]
    broken += [Net(way="forgets", noise=noise) for noise in ("context", "global", "own")]
    broken += [SlowNet(way="forgets"), Using(way="forgets"), Using(way="untrained")]
    found = failures(*broken)
    assert len(found) == len(broken) and all(one.startswith("fit") and "load() must put" in one for one in found)


def test_sound_plugins_pass_whatever_their_noise():
    sound = [Net(noise=noise) for noise in ("none", "context", "global", "own")]
    assert not failures(*sound, Net(way="left training"), Net(way="ready only when loaded"), Using(way="sound"))


def test_a_slow_defense_with_plain_attributes_is_not_run_for_the_check(monkeypatch, brief_training):
    sizes = []
    monkeypatch.setattr(KAttribute, "release", lambda self, images: sizes.append(len(images)) or images)
    report = evaluate(defense=KAttribute(epochs=1), attack="attribute:plain", hide="eye", folds=1)
    assert not report.failures and min(sizes) > 2
