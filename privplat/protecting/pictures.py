"""Turns one photo into the bytes of its protected file, or says why not."""

import io
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from privplat.core.data import Array
from privplat.core.images import letterbox, read_image
from privplat.core.interfaces import Adversarial
from privplat.core.steps import Live
from privplat.protecting.scene import Scene
from privplat.toolkit import filters
from privplat.toolkit.faces import Box, find_faces

ROUNDS = 6
SAME_FACE = 0.3
"""The overlap of two boxes, as a share of their union, above which they are of one face."""


class Refused(Exception):
    def __init__(self, status: str, message: str, faces: int | None) -> None:
        super().__init__(message)
        self.status, self.faces = status, faces


@dataclass(frozen=True)
class Protector:
    live: Live
    size: int | None
    """The side at which the defense works, or None for the photo's own."""
    faces: bool
    quality: int | None
    """Of JPEG, or None for PNG."""

    @property
    def adversarial(self) -> Adversarial | None:
        return next((defense for defense in self.live.defenses if isinstance(defense, Adversarial)), None)

    def __call__(self, pixels: Array) -> tuple[bytes, int | None]:
        """The file, and how many faces it has."""
        boxes = self._regions(pixels)
        if not boxes:
            raise Refused("no-face", "no face was found", 0)
        if self.adversarial:
            return self._perturbed(self.adversarial, pixels, boxes)
        result = pixels.copy()
        for box in boxes:
            place = box.within(pixels.shape)
            # Each region is taken from the result, so that one face's box cannot bring back a part of another.
            whole = self.size is None and not self.faces
            released = self._released(result if whole else box.cut(result), len(boxes))
            result[place] = released if whole else released[box.inner(pixels.shape)]
        return self._encoded(result), len(boxes) if self.faces else None

    def _regions(self, pixels: Array) -> list[Box]:
        height, width = pixels.shape[:2]
        return find_faces(pixels) if self.faces else [Box.about(width / 2, height / 2, max(height, width))]

    def _released(self, pixels: Array, faces: int) -> Array:
        """With a size, nothing finer than it survives, just as in a study."""
        values, ok = self.live.release(self._tensor(pixels))
        if not ok.all():
            raise Refused("not-verified", "the defense says that it failed", faces if self.faces else None)
        values = values if self.size is None else filters.resized(values, len(pixels))
        return (values[0] * 255).round().byte().permute(1, 2, 0).cpu().numpy()

    def _perturbed(self, defense: Adversarial, pixels: Array, boxes: list[Box]) -> tuple[bytes, int | None]:
        assert self.size is not None
        size, current = self.size, pixels.astype(np.float32)

        def scene_of(box: Box) -> Scene:
            return Scene(pixels.shape, box, size, self.faces, self.live.context.device)

        def shown(picture: Array, box: Box) -> Tensor:
            return self._tensor(box.cut(picture))

        def add(scene: Scene, sign: int) -> None:
            current[scene.window] += sign * 255 * scene.offset().permute(1, 2, 0).cpu().numpy()

        failing = scenes = [scene_of(box) for box in boxes]
        for attempt in range(ROUNDS):
            for scene in failing:
                add(scene, -1)
                views = scene.viewer(pixels, current, self.quality)
                scene.change = defense.perturb(shown(pixels, scene.box), views, scene.change, attempt).detach()
                add(scene, 1)
            data = self._encoded(current.round().clip(0, 255).astype(np.uint8))
            saved = _reloaded(data)
            # A face that the detector now misses is still checked, where it was: a stranger can crop by hand.
            checks = [(scene, scene.box) for scene in scenes]
            for box in self._regions(saved):
                scene = max(scenes, key=lambda one: one.box.overlap(box))
                if scene.box.overlap(box) < SAME_FACE:
                    scenes = [*scenes, scene := scene_of(box)]
                scene.crops = [scene.box, box] if box != scene.box else [box]
                checks.append((scene, box))
            wrong = [
                s
                for s, box in checks
                if not defense.verified(shown(pixels, s.box), shown(saved, box), shown(pixels, box))
            ]
            if not (failing := list(dict.fromkeys(wrong))):
                return data, len(scenes) if self.faces else None
        what = f"{len(failing)} of {len(scenes)} faces" if self.faces else "the picture"
        raise Refused("not-verified", f"{what} did not verify in the saved file", len(scenes) if self.faces else None)

    def _tensor(self, pixels: Array) -> Tensor:
        planes = pixels.transpose(2, 0, 1) if self.size is None else letterbox(pixels, self.size)
        return torch.tensor(planes, device=self.live.context.device)[None].contiguous() / 255

    def _encoded(self, pixels: Array) -> bytes:
        """Made from bare pixels, so that nothing else of the original file can come along."""
        options = {"format": "PNG"} if self.quality is None else {"format": "JPEG", "quality": self.quality}
        Image.fromarray(pixels).save(file := io.BytesIO(), **options)
        return file.getvalue()


def _reloaded(data: bytes) -> Array:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "saved")).write_bytes(data)
        return read_image(path)
