"""Check a GPU's results against the CPU's, and time both hot paths beside their baselines. It downloads nothing.

    pip install -e ".[benchmark]"
    python benchmarks/gpu.py

It exits with 1 if a score differs by more than the tolerance that docs/scaling.md states.
"""

import argparse
import sys
import tempfile

import autoencoder
import torch
from faces import Bench, art_attack

from privplat import api
from privplat.core.interface.context import true_fp32
from privplat.plugins.defenses.k_attribute import KAttribute
from privplat.plugins.models.finetuned import Classifier

TOLERANCES = {"closed form": 0.01, "trained": 0.05}
STUDY = {
    "dataset": "phantom:subjects=240",
    "size": 32,
    "hide": ["pixels", "identity", "eye"],
    "defense": ["blur", "dp-pix:epsilon=20,block=4", "pca:dims=16+noise", "colorspace"],
    "attack": [
        *("inversion:linear", "inversion:nearest", "inversion:decoder,epochs=20"),
        *("matcher:learned", "matcher:cosine", "attribute:linear"),
    ],
    "metric": ["ssim", "auc", "accuracy"],
}


class FromScratch(Classifier):
    pretrained = False


def scores(**options):
    with tempfile.TemporaryDirectory() as store:
        report = api.evaluate(**STUDY, **options, store=store, progress=False)
    if report.failures:
        sys.exit(report.failures[0])
    found = {(r["defense"], r["target"], a["attack"]): a["score"] for r in report.summary for a in r["attackers"]}
    return found | {(r["defense"], r["metric"], r["attack"]): r["value"] for r in report.results}


def agreement():
    cpu, gpu = scores(device="cpu", precision="fp32"), scores(device="cuda")
    gaps = {kind: [] for kind in TOLERANCES}
    for key in cpu:
        trained = "colorspace" in key[0] or "decoder" in key[2]
        gaps["trained" if trained else "closed form"].append((abs(cpu[key] - gpu[key]), key))
    for kind, found in gaps.items():
        gap, key = max(found)
        print(f"{kind:12} {len(found):3} numbers, the furthest {gap:.4f} apart: {', '.join(key)}", flush=True)
    return all(max(found)[0] <= TOLERANCES[kind] for kind, found in gaps.items())


def perturbation(bench):
    ours = bench.defense(KAttribute())
    ours(bench.faces, None)  # cuDNN plans each batch size once in a process.
    speed, _, _ = bench.race("k-attribute", ours)
    # ART's speed depends much on its batch, so it gets the better of two.
    theirs = max(bench.race(f"ART C&W, batch {size}", art_attack(bench, size), size)[0] for size in (16, 128))
    print(f"perturbation speed-up {speed / theirs:.0f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=["agreement", "speed"])
    only = parser.parse_args().only
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no CUDA device")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}", flush=True)
    agrees = only == "speed" or agreement()
    if only != "agreement":
        autoencoder.race("phantom:subjects=400", "rgb-hsv", repeats=3)
        options = argparse.Namespace(dataset="phantom:subjects=768", hide="eye", limit=None, faces=1024, size=96)
        with true_fp32():
            perturbation(Bench(options, FromScratch()))
    sys.exit(0 if agrees else 1)


if __name__ == "__main__":
    main()
