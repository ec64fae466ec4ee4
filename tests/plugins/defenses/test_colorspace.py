import itertools

import numpy as np
import pytest
import torch
from conftest import evaluate, row
from skimage import color

from privplat import Context, Examples, Rows
from privplat.core.steps.decode import decode
from privplat.plugins.datasets.phantom import Phantom
from privplat.plugins.defenses.colorspace import Autoencoder, Colorspace
from privplat.plugins.models.color import Hsv, Lab, Rgb
from privplat.toolkit.networks import from_patches, to_patches
from privplat.toolkit.training import Trainer

MODELS = {"rgb": Rgb(), "hsv": Hsv(), "lab": Lab()}


@pytest.fixture(scope="module")
def images():
    return Rows(decode(Context(), Phantom(subjects=32, photos=2).load().images, 32).arrays["values"])


def fitted(images, precision="fp32", **parameters):
    torch.manual_seed(0)
    defense = Colorspace(**parameters).fresh(Context(precision=precision))
    views = {space: MODELS[space].apply(images[:]) for space in defense.features()}
    defense.fit(Examples(images, np.arange(len(images)), features={k: Rows(v.numpy()) for k, v in views.items()}))
    return defense, views


def test_conversions_agree_with_scikit_image():
    images = torch.rand(4, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    images[0, :, 0] = torch.linspace(0, 1, 8)
    last = images.permute(0, 2, 3, 1).double().numpy()
    assert Hsv().apply(images).permute(0, 2, 3, 1).numpy() == pytest.approx(color.rgb2hsv(last), abs=1e-4)
    lab = (color.rgb2lab(last) + np.array([0, 128, 128])) / [100, 255, 255]
    assert Lab().apply(images).permute(0, 2, 3, 1).numpy() == pytest.approx(lab, abs=1e-3)


def test_there_are_seven_combinations_in_any_order_or_case():
    spellings = ["-".join(order) for n in (1, 2, 3) for order in itertools.permutations(["RGB", "hsv", "Lab"], n)]
    assert len({Colorspace(spaces=spelling).label for spelling in spellings}) == 7


def test_the_defaults_are_the_papers():
    assert Colorspace().parameters == {"spaces": "rgb-hsv", "code": 64, "epochs": 32, "batch": 64}


def test_every_channel_weighs_the_same_and_every_space_feeds_the_code(images):
    defense, views = fitted(images, spaces="rgb-hsv-lab", epochs=1)
    for number, view in enumerate(views.values()):
        scaled = from_patches(defense.network.prepare(number, view), 32)
        assert scaled.std((0, 2, 3)).tolist() == pytest.approx([1, 1, 1], abs=0.01)
    code = defense.release(images[:], **views)
    assert code.shape == (64, 64)
    for space, view in views.items():
        assert not torch.allclose(defense.release(images[:], **views | {space: view.flip(0)}), code)


def test_training_learns_and_bf16_reaches_the_loss_of_fp32(images):
    curves = [
        fitted(images, precision, batch=16, epochs=15)[0].context.curves["loss"] for precision in ("fp32", "bf16")
    ]
    assert curves[0][-1] < 0.6 * curves[0][0]
    assert curves[1][-1] == pytest.approx(curves[0][-1], rel=0.05)


def test_the_trainer_follows_autograds_gradient_of_the_squared_error(images):
    patches = [to_patches(images[:]), to_patches(1 - images[:])]
    torch.manual_seed(0)
    ours, plain = Autoencoder(2, 32, 8), Autoencoder(2, 32, 8)
    plain.load_state_dict(ours.state_dict())
    trainer, optimiser = Trainer(ours, patches, patches, Context(), 64, 1e-3), torch.optim.Adam(plain.parameters())
    for _ in range(5):
        loss = sum((out - target).square().sum() for out, target in zip(plain(*patches), patches, strict=True))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        assert trainer.epoch() == pytest.approx(loss.item() / (2 * patches[0].numel()), rel=1e-3)


def test_grey_images_train(images):
    grey = Rows(images[:].mean(1, keepdim=True).expand(-1, 3, -1, -1).numpy())
    defense, views = fitted(grey, spaces="hsv-lab", epochs=2)
    assert defense.release(grey[:], **views).isfinite().all()


@pytest.mark.parametrize("size", [17, 28, 70])
def test_any_size_works(size):
    attacks = ["inversion:decoder,epochs=1", "inversion:linear"]
    report = evaluate(
        dataset="phantom:subjects=6", defense=["colorspace:epochs=1", "none"], attack=attacks, size=size, folds=1
    )
    assert (report.failures, len(report.results)) == ([], 12)


def test_the_code_of_real_retinas_gives_them_away(real_data):
    report = evaluate(
        dataset=real_data / "deepdrid", defense="colorspace:epochs=8", attack="inversion", limit=480, size=32, folds=1
    )
    (summary,) = report.summary
    assert summary["verdict"] == "leak" and summary["low"] > 0.7
    ssim = row(report.results, attack="inversion:linear", metric="ssim")
    assert ssim["low"] > ssim["floor"] + 0.1
