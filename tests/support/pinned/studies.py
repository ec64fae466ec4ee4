"""Small studies that reach every step. Their plugins are their own, so that only the core decides their numbers."""

import numpy as np
import torch
import torch.nn.functional as F
from conftest import SAVED

from privplat import Attack, Copies, Dataset, Defense, Listing, Metric, Model, Pairs, Release, Stored, Vectors, hookimpl
from privplat.toolkit.encoders import USUAL

KINDS = ("pixels", "label", "identity", "membership")


def middle(pixels):
    return pixels[1:-1, 2:] if len(pixels) > 12 else None


class People(Dataset):
    """8-bit arrays. The last is a copy of the first."""

    name = "people"
    images: bool = True
    aged: bool = False

    def load(self):
        rng, people = np.random.default_rng(0), np.arange(36).repeat(2)
        images = rng.integers(0, 120, (36, 10, 8, 3))[people] + rng.integers(0, 60, (72, 10, 8, 3))
        images = (images + 35 * (people % 3)[:, None, None, None]).astype(np.uint8)
        images[-1] = images[0]
        labels = {"tone": [f"t{one % 3}" for one in people], "coin": [*map("c{}".format, rng.integers(2, size=72))]}
        labels["coin"][5] = None
        if self.aged:
            labels["age"] = [None, *map(str, 20 + people[1:] % 17)]
        names, subjects = [f"{row:02}" for row in range(72)], [f"s{one:02}" for one in people]
        pairs = [(names[row], names[row ^ other]) for row in range(0, 72, 2) for other in (1, 3)]
        return Listing(names, list(images) if self.images else None, subjects, labels, pairs=pairs)


class Files(Dataset):
    """Noise in several formats and depths, and a dim 16-bit array that must be scaled."""

    name = "files"

    def load(self):
        images = [*sorted((SAVED / "pinned").iterdir())]
        images += list(np.random.default_rng(0).integers(100, 900, (5, 14, 10)).astype(np.uint16))
        return Listing([f"{row:02}" for row in range(len(images))], images, crop=middle)


class Turned(Stored):
    """Copies of `Files`: some are those very files, and the others are upside down."""

    name = "turned"

    def read(self):
        listing = Files().load()
        return Copies(listing.files, [one[::-1] if isinstance(one, np.ndarray) else one for one in listing.images])


class Centred(Model):
    name = "centred"

    def fit(self, data):
        self.mean = data.images[:].mean(0)

    def apply(self, images):
        return F.adaptive_avg_pool2d(images - self.mean, 2).flatten(1)


class Shrunk(Model):
    name = "shrunk"

    def apply(self, images):
        return F.adaptive_avg_pool2d(images, 3).flatten(1)


class Summary(Defense):
    """Learns, uses a model both ways, fails on some images and has doubts."""

    name = "summary"

    def uses(self, hide, keep):
        return {"used": Centred()}

    def features(self):
        return {"shared": "centred"}

    def fit(self, data):
        self.shift = data.features["shared"][:].std(0) + float(data.labels["tone"].mean() + data.subjects.mean())

    def release(self, images, shared):
        return Release(shared + self.models["used"].apply(images.flip(3)) + self.shift, shared[:, 0] < 0.1)

    def public(self):
        return {"encoder": self.models["used"].apply}

    def doubts(self, data):
        return [f"it was shown {len(data.images)} images"]


class Noisy(Defense):
    name = "noisy"
    accepts = ("images", "vectors")
    slow = True

    def release(self, values):
        noise = sum(self.context.noise(values, law) for law in ("normal", "laplace", "gumbel"))
        values = values + 0.02 * (noise + torch.rand_like(values) + np.random.rand())
        return values.clamp(0, 1) if values.ndim == 4 else values


class Converted(Defense):
    name = "converted"

    def release(self, images):
        return torch.cat([one(images)[:, :, 3, 3] / one.top for one in USUAL.values()], dim=1)


class Codes(Stored):
    """Whole numbers with another column, in an order of their own."""

    name = "codes"

    def read(self):
        rng = np.random.default_rng(1)
        names = [f"{row:02}" for row in rng.permutation(72)]
        return Vectors(names, rng.integers(-100, 100, (72, 5)).astype(np.int8), others={"site": np.arange(72) % 4})


class Reader(Attack):
    """Its guess depends on all that an attacker is handed."""

    name = "reader"
    targets = KINDS
    pools = True
    specialist = True  # No control, whose defenses are built-in plugins.

    def guess(self, task):
        victims, learned = task.victims[:].flatten(1), task.learn_release[:].flatten(1)
        trace = task.learn_plain[:].mean() + task.learn.subjects.mean() + torch.rand(len(victims), 1)
        trace += torch.as_tensor(task.pseudonyms)[:, None] / 10
        trace += task.query(F.interpolate(task.learn.images[:1], 20)).flatten()[5] + len(task.public())
        for rows in filter(None, [task.suspects, *task.earlier.values()]):
            trace += rows[:].flatten(1)[:, :1]
        if task.gallery is not None:
            known = task.gallery[:] if self.released_gallery() else task.query(task.gallery[:])
            return 0.01 * trace - (victims[:, None] - known.flatten(1)).square().mean(2)
        weights = (-20 * (victims[:, None] - learned).square().mean(2) / learned.var(0).mean() / trace).softmax(1)
        if task.target.kind == "pixels":
            return torch.tensordot(weights, task.learn.images[:], 1).clamp(0, 1)
        truth = torch.eye(len(task.target.classes))[task.learn.labels[task.target.name]]
        return weights @ truth + 0.01 * torch.rand(len(victims), truth.shape[1])


class Follower(Reader):
    name = "follower"
    targets = ("identity",)

    def builds_on(self):
        return {"first": "reader"}

    def released_gallery(self):
        return True


class Drawer(Reader):
    name = "drawer"
    fresh_draws = 2

    def guess(self, task):
        return super().guess(task) + sum(one[:].mean() for one in task.fresh)


class Large(Converted):
    name = "large"

    def input_size(self):
        return 24


class Guesser(Attack):
    """It finds nothing, so it is given a control."""

    name = "guesser"
    targets = KINDS[1:]

    def released_gallery(self):
        return True

    def guess(self, task):
        return torch.zeros(len(task.victims), len(task.target.classes) or len(task.gallery))


class Unplanned(Guesser):
    name = "unplanned"

    def uses(self, hide, keep):
        raise ValueError("on purpose")


class Estimator(Attack):
    name = "estimator"
    targets = ("quantity",)

    def guess(self, task):
        return task.victims[:].flatten(1)[:, :2] + task.learn.labels[task.target.name].mean()


class Unaware(Guesser):
    name = "unaware"
    models_learn_plain = True

    def uses(self, hide, keep):
        return {"centred": Centred()}


class Closeness(Metric):
    name = "closeness"
    targets = (*KINDS, "quantity")

    def measure(self, guess, truth):
        if isinstance(truth, Pairs):
            return truth.auc(guess.numpy())
        if truth.is_floating_point():
            guess = guess[:, 0] if truth.ndim == 1 else guess
            return (guess - truth).abs().reshape(len(truth), -1).mean(1)
        return guess[range(len(truth)), truth]


class Extremes(Closeness):
    name = "extremes"
    targets = ("label",)
    output = "table"

    def table(self, values, target):
        return {"least": float(values.min()), "most": float(values.max())}


class Many(Dataset):
    """More images than one batch holds."""

    name = "many"

    def load(self):
        images = np.random.default_rng(0).integers(0, 256, (150, 8, 8)).astype(np.uint8)
        return Listing([f"{row:03}" for row in range(150)], list(images))


@hookimpl
def privplat_models():
    return [Centred, Shrunk]


@hookimpl
def privplat_attacks():
    return [Reader]


EVERY_KIND = {"hide": ["pixels", "identity", "membership", "tone"], "keep": "coin"}
STORED = {"dataset": People(images=False), "attack": [Guesser, Unplanned]}
STUDIES = [
    EVERY_KIND | {"dataset": People(), "defense": [(Summary, Noisy)], "attack": [Reader, Follower], "folds": 2},
    {"dataset": People(), "defense": Noisy, "attack": Guesser, "hide": "membership"},
    {"dataset": People(), "defense": Noisy, "attack": Reader, "hide": "identity", "split": "pairs"},
    {"dataset": People(), "defense": Noisy, "attack": Reader(view="shrunk"), "hide": "identity"},
    {"dataset": People(), "defense": [(Large, Noisy)], "attack": Drawer, "hide": "tone"},
    {"dataset": Files(), "defense": [Noisy, Converted], "attack": Reader, "hide": "pixels"},
    {"dataset": Many(), "defense": Noisy, "attack": Reader, "hide": "pixels"},
    STORED | {"defense": Codes, "hide": "tone", "metric": Extremes},
    STORED | {"defense": [(Codes, Noisy)], "hide": "identity"},
    {
        "dataset": People(aged=True),
        "defense": Codes,
        "attack": [Estimator, Guesser],
        "hide": "age",
        "kind": "age=quantity",
    }
    | {"keep": "coin"},
    {"dataset": People(), "defense": Noisy, "attack": Unaware, "hide": "tone"},
    {"dataset": Files(), "defense": Turned, "attack": Reader, "hide": "pixels"},
]
STUDIES = [{"size": 16, "folds": 1, "precision": "fp32", "metric": Closeness} | study for study in STUDIES]
