"""Protect real photos, and count those that verify: by privplat's own check, and on the crops of two other detectors.

    privplat export --defense k-attribute --dataset FAIRFACE --hide gender --out gender.safetensors
    python benchmarks/photos.py gender.safetensors PHOTOS [--format jpeg] [--every 4]

The other detectors are MTCNN on a thumbnail, as datasets are cropped, and dlib's. Neither takes part in the search.
"""

import argparse
import tempfile
from pathlib import Path

import dlib
import numpy as np
import torch
from skimage.metrics import structural_similarity

import privplat
from privplat.core.config.registry import Registry
from privplat.core.data.images import letterbox, read_image
from privplat.protecting import saved_defense
from privplat.toolkit.faces import crop_face, find_faces, square
from privplat.toolkit.files import photos_below

DLIB = dlib.get_frontal_face_detector()


def crop_by_dlib(pixels):
    """Its box runs from the brows to the chin, so it is moved up and widened to take in the same face."""
    for box in DLIB(pixels):
        return square(pixels, box.center().x, box.center().y - 0.1 * box.height(), 1.45 * box.height())
    return None


def main():
    arguments = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    arguments.add_argument("defense", type=Path)
    arguments.add_argument("photos", type=Path)
    arguments.add_argument("--format", default="png")
    arguments.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth photo")
    options = arguments.parse_args()
    saved = saved_defense.load(options.defense, Registry())
    classify = saved.live(privplat.Context()).defenses[0].public()["classifiers"][saved.origin.hide[0].name]

    def answer(crop):
        return (
            None
            if crop is None
            else classify(torch.tensor(letterbox(crop, saved.origin.size))[None] / 255).argmax().item()
        )

    with tempfile.TemporaryDirectory() as out:
        photos = photos_below(options.photos)[:: options.every]
        files = privplat.protect(photos, out, defense=str(options.defense), format=options.format).files
        pairs = [[read_image(Path(one[side])) for side in ("input", "output")] for one in files if one["output"]]
    print(f"verified: {len(pairs)} of {len(files)}", *(one for one in files if not one["output"]), sep="\n")
    for crop in (crop_face, crop_by_dlib):
        answers = [[answer(crop(pixels)) for pixels in pair] for pair in pairs]
        found = [before != after for before, after in answers if None not in (before, after)]
        print(f"{crop.__name__}: the answer changed on {sum(found)} of {len(found)}")
    faces = [[max(find_faces(pair[0]), key=lambda box: box.side).cut(pixels) for pixels in pair] for pair in pairs]
    print(f"mean SSIM of the face: {np.mean([structural_similarity(*pair, channel_axis=2) for pair in faces]):.3f}")


if __name__ == "__main__":
    main()
