"""Turns one photo into the bytes of its protected file, or says why not."""

import io
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from privplat.core.data.images import letterbox, read_image
from privplat.core.interface.classes import Adversarial
from privplat.core.interface.sources import Array
from privplat.core.steps.defense import LoadedChain
from privplat.protecting import saved_defense
from privplat.protecting.scene import Scene
from privplat.protecting.search import WIDER, Face, search
from privplat.toolkit import filters
from privplat.toolkit.faces import MARGIN, Box, find_faces

ROUNDS = 6
SAME_FACE = 0.3
"""The overlap of two boxes, as a share of their union, above which they are of one face."""
ALIKE = 0.65
"""The `likeness` above which a face counts as left in place."""


class Refused(Exception):
    def __init__(self, status: str, message: str, faces: int | None) -> None:
        super().__init__(message)
        self.status, self.faces = status, faces


@dataclass(frozen=True)
class Protector:
    chain: LoadedChain
    size: int | None
    """The side that the defense was fitted at, or given."""
    faces: bool
    quality: int | None
    """Of JPEG, or None for PNG."""

    @property
    def adversarial(self) -> Adversarial | None:
        return next((defense for defense in self.chain.defenses if isinstance(defense, Adversarial)), None)

    @property
    def hiding_size(self) -> int | None:
        return saved_defense.hiding_size(self.chain.defenses)

    @property
    def working_size(self) -> int | None:
        """The side at which a face, or else the picture, meets the defense. None for the photo's own pixels."""
        return self.size or self.hiding_size

    def __call__(self, pixels: Array) -> tuple[bytes, int | None]:
        """The file, and how many faces it surely has."""
        if not self.faces:
            if self.adversarial:
                return self._perturbed(self.adversarial, pixels, self._regions(pixels))
            self._apply(result := pixels.copy(), _whole(pixels), None)
            if self._may_leave_faces:
                self._require_hidden(pixels, result, [face for face in search(pixels) if face.sure], None)
            return self._encoded(result), None
        faces = search(pixels)
        if not (sure := [face for face in faces if face.sure]):
            raise Refused("no-face", "no face was found", 0)
        askew = [face for face in sure if not face.upright]
        if self.adversarial:
            if askew:
                why = f"{len(askew)} of {len(sure)} faces are turned or cut by the edge, and cannot be verified"
                raise Refused("not-verified", why, len(sure))
            return self._perturbed(self.adversarial, pixels, [face.box for face in sure])
        result = self.covered(pixels, faces)
        # What was fitted on upright faces may do nothing to others.
        self._require_hidden(pixels, result, sure if self._may_leave_faces else askew, len(sure))
        return self._encoded(result), len(sure)

    def covered(self, pixels: Array, faces: list[Face]) -> Array:
        result, count = pixels.copy(), sum(face.sure for face in faces)
        cover = max(one.cover() or 0 for one in self.chain.defenses)
        for face in faces:
            if cover:  # The search here finds turned and cut faces, which the defense's own would miss.
                side = face.extent.side * max(1, cover / WIDER / (1 + 2 * MARGIN))
                paint = _pixels(self._released(torch.zeros(1, 3, 1, 1, device=self.chain.context.device), count))
                result[Box.about(*face.extent.centre, side).within(pixels.shape)] = paint
            else:  # Each region is taken from the result, so that one face's box cannot bring back a part of another.
                self._apply(result, face.box if self.size and face.upright else face.extent, count)
        return result

    @property
    def _may_leave_faces(self) -> bool:
        """Whether a filter works on finer pixels than it is known to hide a face at. `none` promises nothing."""
        if self.size is not None:
            return self.size > (self.hiding_size or self.size) and not any(one.learns() for one in self.chain.defenses)
        return self.hiding_size is None and any(one.name != "none" for one in self.chain.defenses)

    def _require_hidden(self, before: Array, after: Array, faces: list[Face], count: int | None) -> None:
        places = [face.box.within(before.shape) for face in faces]
        if left := sum(likeness(before[place], after[place]) > ALIKE for place in places):
            remedy = "`blur` and `pixelate` hide faces of any size, if they are given no --size"
            raise Refused("not-hidden", f"{left} of its faces would still look much the same. {remedy}", count)

    def _regions(self, pixels: Array) -> list[Box]:
        return find_faces(pixels) if self.faces else [_whole(pixels)]

    def _apply(self, pixels: Array, box: Box, faces: int | None) -> None:
        """In place. Nothing finer than the working size survives, just as in a study."""
        place = box.within(pixels.shape)
        if self.size is not None:
            released = filters.resized(self._released(self._tensor(box.cut(pixels)), faces), box.side)
            pixels[place] = _pixels(released)[box.inner(pixels.shape)]
            return
        region, scale = Image.fromarray(pixels[place]), min(1, (self.hiding_size or box.side) / box.side)
        width, height = (max(1, round(scale * side)) for side in region.size)
        small = np.asarray(region.resize((width, height), Image.Resampling.LANCZOS))
        result = Image.fromarray(_pixels(self._released(self._tensor(small), faces)))
        pixels[place] = np.asarray(result.resize(region.size, Image.Resampling.BICUBIC))

    def _released(self, images: Tensor, faces: int | None) -> Tensor:
        values, ok = self.chain.release(images)
        if not ok.all():
            raise Refused("not-verified", "the defense says that it failed", faces)
        return values

    def _perturbed(self, defense: Adversarial, pixels: Array, boxes: list[Box]) -> tuple[bytes, int | None]:
        assert self.size is not None
        size, current = self.size, pixels.astype(np.float32)

        def scene_of(box: Box) -> Scene:
            return Scene(pixels.shape, box, size, self.faces, self.chain.context.device)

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
        return torch.tensor(planes, device=self.chain.context.device)[None].contiguous() / 255

    def _encoded(self, pixels: Array) -> bytes:
        """Made from bare pixels, so that nothing else of the original file can come along."""
        options = {"format": "PNG"} if self.quality is None else {"format": "JPEG", "quality": self.quality}
        Image.fromarray(pixels).save(file := io.BytesIO(), **options)
        return file.getvalue()


def likeness(before: Array, after: Array) -> float:
    """The correlation of two pictures' detail at 32 px, where a face's eyes, nose and mouth show and noise does not."""
    greys = [Image.fromarray(one).convert("F").resize((32, 32), Image.Resampling.LANCZOS) for one in (before, after)]
    pair = torch.tensor(np.array(greys))[:, None]
    first, second = (pair - filters.blur(pair, 1.5)).flatten(1)
    return torch.cosine_similarity(first, second, dim=0).item()


def _whole(pixels: Array) -> Box:
    height, width = pixels.shape[:2]
    return Box.about(width / 2, height / 2, max(height, width))


def _pixels(images: Tensor) -> Array:
    return (images[0] * 255).round().byte().permute(1, 2, 0).cpu().numpy()


def _reloaded(data: bytes) -> Array:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "saved")).write_bytes(data)
        return read_image(path)
