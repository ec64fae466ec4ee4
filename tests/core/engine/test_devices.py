"""The GPU path: on a stand-in everywhere, and on CUDA where there is one."""

import numpy as np
import pytest
import torch
from conftest import cli, evaluate
from second_device import DEVICE, SecondDevice

from privplat import Context, Defense, Examples, InputError, Rows, Target
from privplat.core.config.registry import Registry
from privplat.core.config.study import Study
from privplat.core.engine.graph import Hardware
from privplat.core.interface import memory
from privplat.core.interface.context import choose_device, true_fp32
from privplat.plugins.attacks.inversion.decoders import PaperDecoder
from privplat.plugins.defenses.colorspace import Colorspace
from privplat.plugins.defenses.k_attribute.goal import Attribute, Goal
from privplat.plugins.defenses.k_attribute.search import BLIND_STEPS, Models, Search
from privplat.plugins.models.finetuned import Classifier, Embedder
from privplat.progress import ProgressDisplay
from privplat.protecting.saved_defense import obtain
from privplat.toolkit.batches import each, fitting

BACKENDS = torch.backends
MOBILENET = "mobilenetv3_small_100.lamb_in1k"
DEFENSES = [
    *("none", "blur", "pixelate", "jpeg", "noise", "dp-pix", "k-same:k=2", "random-projection", "pca+erase"),
    *(f"encoder:{MOBILENET},size=32", f"bottleneck:backbone={MOBILENET},size=32", "colorspace:rgb-hsv-lab,epochs=1"),
    *("k-attribute:steps=4,epochs=1", "k-attribute:paper,steps=2,epochs=1", "k-attribute:robust,steps=2,epochs=1"),
    *("obfuscator:epochs=1", "redraw:steps=2", "pca+erase:nonlinear,steps=2", "pca+bottleneck:vectors", "mask"),
]
SMALL = {"dataset": "phantom:subjects=18,photos=3", "folds": 1}
CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(params=["stand-in", pytest.param("cuda", marks=CUDA)])
def device(request, monkeypatch):
    if request.param == "cuda":
        yield "cuda"
        return
    monkeypatch.setattr("privplat.core.engine.graph.choose_device", lambda name: DEVICE)
    with SecondDevice():
        yield "cpu"


def cards(monkeypatch, built, *capabilities):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(capabilities))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
    monkeypatch.setattr(torch.cuda, "get_arch_list", built.split)
    monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)


@pytest.mark.parametrize(
    ("built", "capabilities", "expected"),
    [
        ("sm_75 sm_80", [], "cpu"),
        ("sm_75 sm_80", [(8, 9)], "cuda"),
        ("sm_75 sm_80", [(6, 1)], "cpu"),
        ("sm_75 sm_80", [(7, 0)], "cpu"),
        ("sm_75 sm_90", [(12, 0)], "cpu"),
        ("sm_90 compute_90", [(12, 0)], "cuda"),
        ("sm_100a", [(10, 3)], "cpu"),
        ("sm_75 sm_120", [(6, 1), (12, 0)], "cuda:1"),
        ("gfx90a gfx942", [(9, 4)], "cuda"),
    ],
)
def test_cuda_is_chosen_when_the_build_has_kernels_for_a_card(monkeypatch, built, capabilities, expected):
    cards(monkeypatch, built, *capabilities)
    assert str(choose_device("auto")) == expected


def test_asking_for_a_card_without_kernels_is_a_clear_error(monkeypatch):
    cards(monkeypatch, "sm_75 sm_80", (6, 1))
    with pytest.raises(InputError, match=r"no kernels for a card of capability 6\.1, only for sm_75, sm_80"):
        choose_device("cuda")


@pytest.mark.parametrize(
    "settings",
    [
        [],
        [(BACKENDS.cuda.matmul, "allow_tf32", True)],
        [(BACKENDS.cudnn, "allow_tf32", False)],
        [(BACKENDS, "fp32_precision", "tf32")],
        [(BACKENDS.cudnn, "fp32_precision", "tf32"), (BACKENDS.cudnn.conv, "fp32_precision", "ieee")],
        [(BACKENDS.cuda.matmul, "fp32_precision", "tf32"), (BACKENDS.mkldnn.matmul, "fp32_precision", "bf16")],
    ],
)
def test_every_switch_for_reduced_precision_is_off_in_a_step_and_as_it_was_afterwards(settings):
    def switches():
        old = []
        for one in (BACKENDS.cudnn, BACKENDS.cuda.matmul):
            try:
                old.append(one.allow_tf32)
            except RuntimeError:
                old.append("mixed")
        cudnn, mkldnn = BACKENDS.cudnn, BACKENDS.mkldnn
        new = (BACKENDS.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn)
        return old, [one.fp32_precision for one in new]

    with true_fp32():  # It undoes the test's own settings too.
        for setting in settings:
            setattr(*setting)
        before = switches()
        with true_fp32():
            assert switches() == ([False, False], ["ieee"] * 6)
        assert switches() == before


def test_asking_for_a_gpu_that_is_not_there_is_a_clear_error():
    run = cli("run", "--defense", "none", "--device", f"cuda:{torch.cuda.device_count()}")
    assert run.exit_code == 2 and "Use --device cpu" in run.stderr


@pytest.mark.parametrize(
    "mistake",
    [lambda x: x + torch.ones(x.shape), lambda x: torch.tensor(x.numpy()), lambda x: torch.ones(256)[x.long()]],
)
def test_a_mix_up_of_devices_is_caught(device, mistake):
    failure, *_ = evaluate(defense=mistake, attack="as-is", device=device, **SMALL).failures
    assert device != "cuda" or "--device cpu" in failure


def test_every_defense_runs_on_the_device(device, brief_training):
    assert {cls.name for cls in Registry().classes("defense")} - {"embeddings", "copies"} == {
        link.partition(":")[0] for chain in DEFENSES for link in chain.split("+")
    }
    study = Study(defense="none", hide="eye", keep="grade", size=16, dataset=SMALL["dataset"])
    registry, hardware = Registry(), Hardware.chosen(device, "auto")
    for chain in DEFENSES:
        fitted = obtain(study.model_copy(update={"defense": [chain]}), registry, hardware, ProgressDisplay(quiet=True))
        images = torch.rand(3, 3, *[fitted.origin.size] * 2, device=hardware.device)
        released, _ = fitted.live(Context(device=hardware.device, precision=hardware.precision)).release(images)
        assert released.device == images.device and len(released) == 3


@pytest.mark.parametrize("defense", ["k-attribute:off,epochs=1", "pca:dims=8+noise"])
def test_every_attack_and_metric_runs_on_the_device(device, defense, brief_training):
    hide = ["pixels", "identity", "eye", "membership"]
    report = evaluate(defense=defense, hide=hide, device=device, **SMALL)
    assert not report.failures and not any(one["missing"] for one in report.summary)


@pytest.mark.parametrize("size", [2, 16], ids=["more rows", "more columns"])
def test_the_attacker_for_large_data_runs_on_the_device(device, size, monkeypatch):
    monkeypatch.setattr("privplat.plugins.attacks.discriminant.is_exact", lambda rows, columns: False)
    report = evaluate(defense=f"thumb:side={size}", attack="attribute:discriminant", hide="eye", device=device, **SMALL)
    assert report.results and not report.failures


def waits(work):
    with SecondDevice() as mode:
        work()
    return mode.waits


@pytest.mark.parametrize("plugin", [Colorspace, Classifier, Embedder])
def test_longer_training_waits_for_the_device_no_more_often(plugin, brief_training):
    def fit(epochs):
        images = Rows(np.random.default_rng(0).integers(256, size=(8, 3, 16, 16), dtype=np.uint8), DEVICE)
        labels, views = np.arange(8) % 2, {"rgb": images, "hsv": images}
        data = Examples(images, labels, {"t": labels}, (Target("t", "label", ("a", "b")),), features=views)
        plugin(epochs=epochs).fresh(Context(device=DEVICE)).fit(data)

    assert waits(lambda: fit(1)) == waits(lambda: fit(3)) > 0


def test_the_search_looks_up_only_every_few_steps_and_finds_what_the_cpu_does():
    torch.manual_seed(0)
    images, weights = torch.randint(20, 236, (12, 3, 8, 8)) / 255, torch.randn(192, 2)

    def search(device, goal, steps):
        placed = weights.to(device)

        def classify(batch):
            return ((batch - 0.5).flatten(1) @ placed).repeat(1, len(goal))

        return Search(Goal(goal, 0.1), Models(classify, classify), steps, 1, 8)(images.to(device), lambda share: None)

    with SecondDevice():
        there, ok = (one.cpu() for one in search(DEVICE, [Attribute(2, True)], 100))
    assert ok.all() and torch.equal(there, search("cpu", [Attribute(2, True)], 100)[0])
    impossible = [Attribute(2, True), Attribute(2, False)]
    short, long = (waits(lambda steps=steps: search(DEVICE, impossible, steps)) for steps in (40, 80))
    assert long - short == 2 * 40 // BLIND_STEPS


class Hungry(Defense):
    name = "hungry"
    most: int = 20
    says: str = ""

    def release(self, images):
        def one(batch):
            if len(batch) > self.most:
                raise RuntimeError(self.says) if self.says else torch.OutOfMemoryError
            return batch.flip(3)

        return each(one, images)


class Cramped(PaperDecoder):
    epochs: int = 1

    def guess(self, task):
        if fitting(2) > 1:
            raise torch.OutOfMemoryError
        guess = super().guess(task)
        self.context.curves.clear()  # Recording them is optional.
        return guess


def test_batches_shrink_until_they_fit_and_the_result_is_the_same():
    report = evaluate(defense=[Hungry(most=1000), Hungry(), Hungry(most=0)], attack="as-is", metric="mse")
    roomy, shrunk = report.results
    assert roomy["value"] == shrunk["value"]
    assert report.warnings == ["release hungry: the GPU ran out of memory, so batches were 16 times smaller"]
    assert "out of GPU memory" in report.failures[0] and report.summary[2]["verdict"] == "inconclusive"


def test_a_librarys_own_word_for_lack_of_memory_counts_too():
    said = [
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_ALLOC_FAILED",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "CUDA error: out of memory",
    ]
    assert all(memory.ran_out(RuntimeError(one)) for one in said)
    assert not memory.ran_out(RuntimeError("CUDA error: an illegal memory access was encountered"))
    report = evaluate(defense=Hungry(most=40, says=said[0]), attack="as-is", metric="mse", folds=1)
    assert not report.failures and "4 times smaller" in report.warnings[0]


def test_an_attacker_that_trained_in_smaller_batches_is_flagged_in_every_run_that_uses_it():
    for _ in range(2):
        (summary,) = evaluate(defense="constant", attack=Cramped, folds=1).summary
        assert "ran in smaller batches" in summary["reason"]
        assert any("lack of GPU memory" in flag for flag in summary["flags"])


@CUDA
def test_a_real_lack_of_memory_is_survived():
    class Greedy(Defense):
        name = "greedy"

        def release(self, images):
            torch.empty(len(images) * torch.cuda.mem_get_info()[1] // 50, dtype=torch.uint8, device=images.device)
            return images

    report = evaluate(defense=Greedy, attack="as-is", device="cuda")
    assert not report.failures and "ran out of memory" in report.warnings[0]
