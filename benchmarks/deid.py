"""Runs the study deid: our baselines beside the real output of deface, and a hand-made attack to hold ours against.

    python benchmarks/deid.py LONDON --store STORE [--deface PATH]

deface is in the extra `benchmark`. The leaderboard's table comes from STORE.
"""

import argparse
import contextlib
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage
from sklearn.metrics import roc_auc_score

import privplat

MODES = ("blur", "mosaic", "solid")
FOLDERS = ("neutral_front", "smiling_front")
SIDE = 128


def anonymise(london, out, mode, deface):
    """deface writes beside its input."""
    for name in FOLDERS:
        shutil.copytree(london / name, out / name, copy_function=shutil.copyfile)
        (out / name).chmod(0o700)
    originals = list(out.rglob("*.jpg"))
    subprocess.run([deface, *(out / name for name in FOLDERS), "--replacewith", mode], check=True, capture_output=True)
    for file in originals:
        file.unlink()


def by_hand(london, copies, victims):
    """The best score of blurring the gallery and correlating. Its blur is even chosen on the victims."""

    def read(root, folder):
        files = [next((root / folder).glob(f"{subject}_*")) for subject in victims]
        return np.array([Image.open(file).resize((SIDE, SIDE), Image.Resampling.LANCZOS) for file in files], float)

    def unit(images):
        rows = images.reshape(len(images), -1)
        rows = rows - rows.mean(axis=1, keepdims=True)
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    def score(sigma, gallery, probes):
        blurred = ndimage.gaussian_filter(read(london, gallery), (0, sigma, sigma, 0))
        return (
            2 * roc_auc_score(np.eye(len(victims)).ravel(), (unit(read(copies, probes)) @ unit(blurred).T).ravel()) - 1
        )

    return max(np.mean([score(sigma, *FOLDERS), score(sigma, *FOLDERS[::-1])]) for sigma in (0, 1, 2, 4, 8, 16))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("london", type=Path)
    parser.add_argument("--store", type=Path, required=True)
    parser.add_argument("--deface", default="deface")
    arguments = parser.parse_args()
    london, store = arguments.london.resolve(), arguments.store.resolve()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for mode in MODES:
            anonymise(london, copies := Path(f"deface-{mode}"), mode, arguments.deface)
            frame = privplat.run("deid", dataset=london, store=store, defense=f"copies:{copies},names=private")
            summary = frame.attrs["summary"][0]
            victims = sorted(set(privplat.per_image(frame.iloc[0], store)["subject"]))
            ours = max(
                one["score"]
                for one in summary["attackers"]
                if one["score"] is not None and not one["threat_model"]["released_gallery"]
            )
            print(f"{mode}: against the originals, ours {ours:.3f}, by hand {by_hand(london, copies, victims):.3f}")
    privplat.run("deid", dataset=london, store=store)


if __name__ == "__main__":
    main()
