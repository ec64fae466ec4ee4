"""Known answers for `inversion:decoded`: encodings whose exact inverse is plain from how they are made."""

import numpy as np
import pytest
import torch
from conftest import evaluate, scores
from PIL import Image
from scipy import ndimage
from second_device import DEVICE, SecondDevice

from privplat import Context, Defense, Examples, NotApplicable, Rows, Target, Task
from privplat.plugins.attacks.inversion.decoded import Decoded
from privplat.toolkit.decoding.poses import Pose, by_angle, by_shift, by_turn

SIDE, LEARN = 16, 60


def scenes(count=80, side=SIDE):
    """Smooth noise on a background that has a top, a left and a colour."""
    draws = np.random.default_rng(0)
    noise = ndimage.gaussian_filter(draws.normal(size=(count, 4, side, side)), (0, 0, 1.5, 1.5))
    down, right = np.mgrid[0 : 1 : side * 1j, 0 : 1 : side * 1j]
    background = 80 * down + 50 * right**2 + np.array([90, 55, 20])[:, None, None]
    return as_bytes(background + 110 * noise[:, :1] + 50 * noise[:, 1:])


def as_bytes(values):
    return values.round().clip(0, 255).astype(np.uint8)


def fixed(seed=1):
    return np.random.default_rng(seed)


def key(x):
    return fixed().integers(256, size=x.shape[1:], dtype=np.uint8)


def numbers(x):
    return x.reshape(len(x), -1).astype(np.float32)


def own_tables(x):
    tables = fixed().permuted(np.tile(np.arange(256, dtype=np.uint8), (x[0].size, 1)), axis=1)
    return tables[np.arange(len(tables)), x.reshape(len(x), -1)].reshape(x.shape)


def turned_by(picture, angle):
    return np.array(Image.fromarray(picture.transpose(1, 2, 0)).rotate(angle, Image.BILINEAR)).transpose(2, 0, 1)


def each(transform):
    return lambda x, draws: np.stack([transform(one, draws) for one in x])


def in_mantissa(x, draws):
    cover = draws.normal(size=numbers(x).shape).astype(np.float32).view(np.int32)
    return (cover & ~255 | x.reshape(len(x), -1)).view(np.float32)


def shuffled_bits(x):
    bits = np.unpackbits(x.reshape(len(x), -1), axis=1)
    return np.packbits(bits[:, fixed().permutation(bits.shape[1])], axis=1).reshape(x.shape)


def with_pad(shape, join):
    def release(x, draws):
        pad = draws.integers(256, size=(len(x), *shape), dtype=np.uint8)
        return np.hstack([numbers(pad), numbers(join(x, pad))])

    return release


def one_of_three(x, draws):
    orders = np.stack([fixed(seed).permutation(x[0].size) for seed in range(3)])[draws.integers(3, size=len(x))]
    return np.take_along_axis((x + key(x)).reshape(len(x), -1), orders, 1).reshape(x.shape)


STEPS = {
    "none": lambda x, _: x,
    "xor": lambda x, _: x ^ key(x),
    "add": lambda x, _: x + key(x),
    "table": lambda x, _: fixed(2).permutation(256).astype(np.uint8)[x],
    "tables": lambda x, _: own_tables(x),
    "signs": lambda x, _: np.where(key(x) < 128, x, 255 - x),
    "faint": lambda x, _: as_bytes(0.3 * x + 0.7 * key(x)),
    "permute": lambda x, _: x.reshape(len(x), -1)[:, fixed().permutation(x[0].size)].reshape(x.shape),
    "low": lambda x, draws: draws.integers(16, size=x.shape, dtype=np.uint8) << 4 | x >> 4,
    "flat": lambda x, _: 0.37 * numbers(x.transpose(0, 2, 3, 1)) - 11,
    "fraction": lambda x, draws: draws.integers(-999, 999, numbers(x).shape).astype(np.float32) + numbers(x) / 256,
    "digits": lambda x, draws: 1000 * draws.integers(9000, size=numbers(x).shape).astype(np.float32) + numbers(x),
    "mantissa": in_mantissa,
    "packed": lambda x, _: 65536 * numbers(x[:, 0]) + 256 * numbers(x[:, 1]) + numbers(x[:, 2]),
    "bits": lambda x, _: shuffled_bits(x),
    "words": lambda x, _: numbers(x.reshape(len(x), -1).copy().view(np.int16)),
    "sums": lambda x, _: x.cumsum(2, dtype=np.uint8),
    "chained": lambda x, _: np.bitwise_xor.accumulate(x.reshape(len(x), -1), 1).reshape(x.shape),
    "pad": with_pad((1, SIDE, SIDE), lambda x, pad: pad - x),
    "mirrored pad": with_pad((3, SIDE, SIDE), lambda x, pad: x + pad[:, ::-1, ::-1, ::-1]),
    "nonce": with_pad((1, 1, 1), np.bitwise_xor),
    "ring": one_of_three,
    "header": lambda x, draws: np.hstack([draws.normal(size=(len(x), 21)), numbers(x) / 255]).astype(np.float32),
    "turn": each(lambda x, draws: np.rot90(x, draws.integers(4), (1, 2))),
    "mirror": each(lambda x, draws: x[..., :: draws.choice([-1, 1])]),
    "negate": each(lambda x, draws: 255 - x if draws.integers(2) else x),
    "channels": each(lambda x, draws: x[draws.permutation(3)]),
    "shift": each(lambda x, draws: np.roll(x, draws.integers(SIDE, size=2), (1, 2))),
    "angle": each(lambda x, draws: turned_by(x, draws.uniform(0, 360))),
    "noise": lambda x, draws: as_bytes(x + 4 * draws.normal(size=x.shape)),
    "loud": lambda x, draws: as_bytes(x + 60 * draws.normal(size=x.shape)),
    "blur": lambda x, _: ndimage.gaussian_filter(x, (0, 0, 1.5, 1.5)),
    "encoder": lambda x, _: np.tanh(numbers(x) @ fixed().normal(size=(x[0].size, 32)) / 9000).astype(np.float32),
    "random": lambda x, draws: draws.integers(256, size=x.shape, dtype=np.uint8),
    "constant": lambda x, _: np.zeros_like(x),
}


def score(chain, asked=None, images=None, learn=LEARN, device="cpu"):
    """The share of the mean image's error that is removed. The defense can be run if `asked` is there to count it."""
    images, draws = scenes() if images is None else images, np.random.default_rng(3)

    def release(pictures):
        values = (pictures * 255).round().byte().cpu().numpy()
        for step in chain.split("+"):
            values = STEPS[step](values, draws)
        return np.ascontiguousarray(values)

    def query(pictures):
        if asked is None:
            raise NotApplicable("it cannot be run")
        asked.append(len(pictures))
        return Rows(release(pictures), device)[:]

    truth = Rows(images)[:]
    own, victims = (Rows(one, device) for one in np.split(release(truth), [learn]))
    examples = Examples(Rows(images[:learn], device), np.arange(learn) // 2)
    task = Task(Target("pixels", "pixels"), examples, own, victims, query, dict)
    guess = Decoded().fresh(Context(device=torch.device(device))).guess(task)
    assert guess.device == victims[:].device
    return 1 - ((guess.cpu() - truth[learn:]).square().sum() / (truth[:learn].mean(0) - truth[learn:]).square().sum())


@pytest.mark.parametrize(
    "chain",
    [
        *("xor", "add", "signs", "faint", "permute", "table+xor", "add+table", "xor+permute", "xor+flat"),
        *("digits", "mantissa", "packed", "table+fraction", "negate+fraction"),
        *("mirror+channels", "turn+negate+permute", "add+turn", "shift+table", "shift+permute", "permute+shift"),
        *("permute+sums", "xor+chained", "pad", "mirrored pad", "nonce", "xor+words", "ring", "shift+header"),
    ],
)
def test_what_can_be_undone_exactly_is_undone_from_pairs_alone(chain):
    assert score(chain) > 0.95


@pytest.mark.parametrize("chain", ["xor+low", "low+permute", "noise+xor", "shift+noise+add"])
def test_a_lossy_code_scores_what_its_inverse_does(chain):
    images = scenes()
    lost = (16**2 - 1) / 12 if "low" in chain else 4**2
    assert score(chain) > 1 - lost / images.var(0).mean() - 0.05


def test_any_angle_is_undone_but_for_the_lost_corners():
    assert score("angle") > 0.7


@pytest.mark.parametrize("chain", ["tables+permute", "turn+tables"])
def test_chosen_images_fill_in_a_table_for_each_pixel(chain):
    assert score(chain, asked := []) > 0.95 and sum(asked) < 400


def test_chosen_images_tell_apart_the_bits_that_neighbours_share():
    assert score("bits+xor", []) > 0.999


@pytest.mark.parametrize("chain", ["none", "loud", "blur", "encoder", "random", "constant"])
def test_it_gives_up_silently_and_asks_little_where_nothing_is_encoded(chain):
    with pytest.raises(NotApplicable, match=r"^$"):
        score(chain, asked := [])
    assert sum(asked) <= 3


@pytest.mark.parametrize("pose", [Pose(mirror=True, angle=90, order=(1, 2, 0)), Pose((3, 7), negated=(True,) * 3)])
def test_the_pose_between_two_pictures_is_found(pose):
    (picture,) = scenes(1)
    assert np.array_equal(pose.undo(pose.apply(picture)), picture)
    assert (by_shift if any(pose.shift) else by_turn)(pose.apply(picture), picture) == pose


def test_the_angle_between_two_pictures_is_that_of_pillow():
    (picture,) = scenes(1, 48)
    assert by_angle(turned_by(picture, 217), picture).angle == pytest.approx(217, abs=0.5)


ODD = {
    "one pixel": scenes(14)[..., :1, :1],
    "tiny": scenes(14)[..., :3, :3],
    "constant": np.full((14, 3, 8, 8), 7, np.uint8),
    "grey": scenes(14, 9)[:, [0, 0, 0]],
    "16-bit": scenes(14, 8).astype(np.uint16) * 257,
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ODD)
def test_odd_data_is_decoded_or_passed_over(name):
    for chain in ("xor", "turn+negate", "fraction", "constant+flat"):
        try:
            found = score(chain, [], ODD[name], learn=10)
        except NotApplicable:
            assert chain != "xor" or name == "constant"
        else:
            assert found > 0.95 if chain == "xor" else found.isfinite()


def test_it_runs_on_the_device():
    with SecondDevice():
        assert score("low", [], device=DEVICE) > 0.9


class Planted(Defense):
    name = "planted-code"
    chain: str = ""

    def release(self, images):
        values, draws = (images * 255).round().byte().numpy(), np.random.default_rng(int(images.sum()))
        for step in self.chain.split("-"):
            values = STEPS[step](values, draws)
        return torch.from_numpy(values.copy()) / 255


def test_real_faces_are_decoded_in_a_study(real_data):
    defenses = [Planted(chain=chain) for chain in ("low", "turn-negate", "xor")]
    report = evaluate(dataset=real_data / "london", size=32, folds=1, defense=defenses, attack=Decoded, metric="mse")
    assert [min(scores(one).values()) > 0.95 for one in report.summary] == [True] * 3
