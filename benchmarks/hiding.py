"""How well `protect --faces` finds faces, and how well its default filters hide them from dlib's matcher.

    python benchmarks/hiding.py LONDON FAIRFACE [--parts matcher misses false-finds]

Every setting was chosen on other pictures: London's first 51 people, FairFace's `train`, and the rest of
scikit-image's samples.
"""

import argparse
import importlib.util
from collections import Counter
from dataclasses import replace
from pathlib import Path

import dlib
import numpy as np
import skimage
from PIL import Image, ImageDraw
from sklearn.datasets import load_sample_images

import privplat
from privplat.core.config.registry import Registry
from privplat.core.config.study import Study
from privplat.core.data.images import read_image
from privplat.core.engine.graph import Hardware
from privplat.protecting import saved_defense
from privplat.protecting.pictures import Protector
from privplat.protecting.search import WIDER, search
from privplat.toolkit.faces import MARGIN, Box, find_faces

TUNED_ON, POSES = 51, ("neutral_front", "smiling_front")
WEIGHTS = Path(importlib.util.find_spec("face_recognition_models").origin).parent / "models"
NO_FACES = "cell.png clock_motion.png coffee.png grass.png horse.png hubble_deep_field.jpg logo.png moon.png retina.jpg"
TILE, COUNT = 128, 40
KINDS = ("quarter turns", "tilted", "cut at a side", "cut above or below")


def resized(pixels, side):
    return np.asarray(Image.fromarray(pixels).resize((side, side), Image.Resampling.BICUBIC, reducing_gap=2))


def protector(name):
    defense = saved_defense.obtain(Study(defense=name), Registry(), Hardware.chosen("cpu", "fp32"), None)
    return Protector(defense.live(privplat.Context()), None, True, None)


def scaled(box, scale):
    return Box.about(scale * box.centre[0], scale * box.centre[1], scale * box.side)


def matcher(london, _):
    """Smiling photos against all 102 neutral ones. dlib is given the landmarks that it finds in the clear photo."""
    detect = dlib.get_frontal_face_detector()
    landmarks = dlib.shape_predictor(str(WEIGHTS / "shape_predictor_5_face_landmarks.dat"))
    network = dlib.face_recognition_model_v1(str(WEIGHTS / "dlib_face_recognition_resnet_model_v1.dat"))
    neutral, smiling = ([read_image(f) for f in sorted((london / part).glob("*.jpg"))] for part in POSES)
    gallery = np.array([network.compute_face_descriptor(one, landmarks(one, detect(one)[0])) for one in neutral])
    protectors, ranks, tally = {name: protector(name) for name in ("blur", "pixelate")}, {}, Counter()
    for person, photo in list(enumerate(smiling))[TUNED_ON:]:
        faces, marks = search(photo), landmarks(photo, detect(photo)[0])
        tally.update(photos=1, more_finds=len(faces) > 1, askew=any(one.sure and not one.upright for one in faces))
        shown = {"clear": photo}
        for side in (200, 3000):  # One search serves both, since a search of 45 megapixels is slow.
            scale = side * (1 + 2 * MARGIN) / max(face.box.side for face in faces if face.sure)
            large = resized(photo, round(scale * len(photo)))
            found = [replace(face, extent=scaled(face.extent, scale)) for face in faces]
            for name, one in protectors.items():
                shown[f"{name}, {side} px"] = resized(one.covered(large, found), len(photo))
        for name, pixels in shown.items():
            distances = np.linalg.norm(gallery - network.compute_face_descriptor(pixels, marks), axis=1)
            ranks.setdefault(name, []).append(1 + (distances < distances[person]).sum())
    print("ordinary portraits:", dict(tally))
    for name, found in ranks.items():
        print(f"{name}: {found.count(1)} of {len(found)} named, mean rank {np.mean(found):.1f} of {len(gallery)}")


def posed(tile, box, kind, rng):
    """A tile that is turned or moved, and the mask of its face from the brows to the chin."""
    (x, y), side = box.centre, box.side / (1 + 2 * MARGIN)
    mask = Image.new("1", tile.size)
    ImageDraw.Draw(mask).ellipse((x - 0.36 * side, y - 0.46 * side, x + 0.36 * side, y + 0.46 * side), fill=1)
    inside = rng.uniform(0.4, 0.7) - 0.5  # Of the face, beyond its middle.
    angle, shift = {
        "quarter turns": (rng.choice([90, 180, 270]), (0, 0)),
        "tilted": (rng.uniform(30, 60) + rng.choice([0, 90, 180, 270]), (0, 0)),
        "cut at a side": (0, (TILE - x - 0.8 * inside * side, 0)),
        "cut above or below": (0, (0, rng.choice([TILE - y - inside * side, inside * side - y]))),
    }[kind]
    pose = {"angle": angle, "center": (x, y), "translate": shift}
    return tile.rotate(resample=Image.Resampling.BILINEAR, fillcolor="white", **pose), np.asarray(mask.rotate(**pose))


def misses(london, fairface):
    """Beside an upright face. A face is missed if over a tenth of what shows of it is left uncovered."""
    rng, portraits = np.random.default_rng(0), sorted((london / "smiling_front").glob("*.jpg"))[TUNED_ON:]
    beside = Image.open(portraits[-1]).resize((TILE, TILE))
    for name, files, side in (("London", portraits, TILE), ("FairFace", sorted((fairface / "val").glob("*.jpg")), 80)):
        tally, count = Counter(), 0
        for file in files:
            tile = Image.new("RGB", (TILE, TILE), "white")
            tile.paste(Image.open(file).resize((side, side)), ((TILE - side) // 2,) * 2)
            if not (boxes := find_faces(np.asarray(tile))):
                tally["not found upright, and left out"] += 1
                continue
            for kind in KINDS:
                face, mask = posed(tile, max(boxes, key=lambda box: box.side), kind, rng)
                photo = np.hstack([beside, face])
                plain = [Box.about(*box.centre, WIDER * box.side) for box in find_faces(photo)]
                for method, found in (("search", [one.extent for one in search(photo)]), ("upright alone", plain)):
                    left = np.hstack([np.zeros_like(mask), mask])
                    for box in found:
                        left[box.within(left.shape)] = False
                    tally[f"{kind}, {method}"] += int(left.sum() > 0.1 * mask.sum())
            if (count := count + 1) == COUNT:
                break
        print(f"{name}, missed of {count}:", *(f"  {key}: {value}" for key, value in tally.items()), sep="\n")


def false_finds(*_):
    pictures = [read_image(Path(skimage.__file__).parent / "data" / name) for name in NO_FACES.split()]
    for pixels in [*pictures, *load_sample_images().images]:
        faces, covered = search(pixels), np.zeros(pixels.shape[:2], bool)
        for face in faces:
            covered[face.extent.within(covered.shape)] = True
        sure = sum(face.sure for face in faces)
        print(
            f"{pixels.shape}: {len(faces)} finds, {sure} sure, {len(find_faces(pixels))} upright, {covered.mean():.0%}"
        )


PARTS = {"matcher": matcher, "misses": misses, "false-finds": false_finds}


def main():
    arguments = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    arguments.add_argument("london", type=Path)
    arguments.add_argument("fairface", type=Path)
    arguments.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    options = arguments.parse_args()
    for part in options.parts:
        PARTS[part](options.london, options.fairface)


if __name__ == "__main__":
    main()
