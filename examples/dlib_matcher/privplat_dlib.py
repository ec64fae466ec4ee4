"""dlib's face matcher as an attack: a judge that no built-in defense can take a gradient through."""

import functools
from pathlib import Path

import dlib
import numpy as np
import torch
import torch.nn.functional as F

from privplat import InputError, hookimpl
from privplat.toolkit.matching import Matcher

LANDMARKS = "shape_predictor_5_face_landmarks.dat"
NETWORK = "dlib_face_recognition_resnet_model_v1.dat"
SIDE = 160
# Where dlib's detector would put its box in a cropped face. Not detecting means that no face is ever dropped.
BOX = dlib.rectangle(24, 34, 136, 146)


class Dlib(Matcher):
    """dlib's face matcher, for cropped faces. `weights` is a folder with its two model files."""

    variant = "dlib"
    recognises_faces = True

    weights: Path

    @functools.cached_property
    def _models(self):
        for name in (LANDMARKS, NETWORK):
            if not (self.weights / name).is_file():
                raise InputError(f"{self.weights} has no {name}. It is in the package face_recognition_models")
        landmarks, network = str(self.weights / LANDMARKS), str(self.weights / NETWORK)
        return dlib.shape_predictor(landmarks), dlib.face_recognition_model_v1(network)

    def embed(self, rows):
        landmarks, network = self._models
        embeddings = []
        for row in self.context.track(range(len(rows))):
            face = F.interpolate(rows[row][None], SIDE, mode="bicubic", antialias=True)[0].clamp(0, 1)
            pixels = np.ascontiguousarray((255 * face).round().byte().permute(1, 2, 0).cpu())
            embeddings.append(list(network.compute_face_descriptor(pixels, landmarks(pixels, BOX))))
        return torch.tensor(embeddings)

    def similarity(self, probes, gallery):
        return -torch.cdist(probes, gallery)  # It was trained for distance, not for the cosine.


@hookimpl
def privplat_attacks():
    return [Dlib]
