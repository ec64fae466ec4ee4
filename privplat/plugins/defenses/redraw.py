"""Redraws an aligned face from a short code, once each hidden class has been moved to one mean and covariance."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, NonNegativeInt
from torch import Tensor

from privplat import Defense, Examples, InputError, Model, Rows, Target, hookimpl
from privplat.toolkit import filters, readouts
from privplat.toolkit.batches import each
from privplat.toolkit.similarity import ssim

SIDE, COMPONENTS, MOST_IMAGES, MOST_GROUPS = 64, 300, 8000, 64
BATCH, RATE = 48, 3e-3


class Redraw(Defense):
    """Redraw each face from its kept labels and a noisy code that has one mean and covariance in every hidden class."""

    name = "redraw"
    remedies = ("images",)

    dims: Annotated[int, Field(ge=1, le=COMPONENTS)] = 16
    noise: NonNegativeFloat = 0.4
    """Added to each coordinate of the code, whose own deviation is 1."""
    steps: NonNegativeInt = 400
    """Of training the code and its picture for SSIM. With none, they are principal components."""

    def uses(self, hide: Sequence[Target], keep: Sequence[Target]) -> Mapping[str, Model]:
        if not (labels := [target for target in hide if target.kind == "label"]):
            raise InputError("it hides attributes, so the study must hide a label column")
        if math.prod(len(target.classes) for target in labels) > MOST_GROUPS:
            raise InputError(f"the hidden labels may have {MOST_GROUPS} combinations of classes at most")
        return {}

    def features(self) -> Mapping[str, str]:
        return {"view": "pretrained:clip"}

    def strengths(self, given: Rows) -> Mapping[str, tuple[float, float]]:
        return {"dims": (64, 4), "noise": (0.1, 1)}

    def fit(self, data: Examples) -> None:
        view = data.features["view"][:]
        hidden, kept = ([one for one in targets if one.kind == "label"] for targets in (data.hide, data.keep))
        self.hidden_widths, self.kept_widths = ([len(one.classes) for one in part] for part in (hidden, kept))
        readings = [readouts.logits(view, data, one, self.context.seed) for one in (*hidden, *kept)]
        self.heads, logits = readouts.side_by_side(readings, view)
        self.offsets = _evening(self._groups(logits), logits[:, sum(self.hidden_widths) :], self.kept_widths)
        rows = torch.randperm(len(view))[:MOST_IMAGES].to(view.device)
        small = each(_small, data.images)[rows]
        # A mirrored face is as likely, so the covariances have twice the data.
        small, (groups, answers) = torch.cat([small, small.flip(3)]), self._read(logits[rows].repeat(2, 1))
        self.mean = small.mean(0)
        _, spread, self.axes = torch.svd_lowrank(
            (small - self.mean).flatten(1), min(COMPONENTS, len(small), small[0].numel()), 3
        )
        self.spread = (spread / len(small) ** 0.5).clamp(min=1e-6)
        components, design = (small - self.mean).flatten(1) @ self.axes / self.spread, torch.cat([groups, answers], 1)
        self.typical = torch.linalg.pinv(design) @ components
        rest = components - design @ self.typical
        self._train(rest, answers, groups.mean(0) @ self.typical[: groups.shape[1]], small)
        self.transports = _transports(rest @ self.encoder, groups)

    def release(self, images: Tensor, view: Tensor) -> Tensor:
        groups, answers = self._read(readouts.read(view, self.heads))
        components = (_small(images) - self.mean).flatten(1) @ self.axes / self.spread
        code = (components - torch.cat([groups, answers], 1) @ self.typical) @ self.encoder
        code = torch.einsum("nd,ng,gde->ne", code, groups, self.transports)
        drawn = self._draw(code + self.noise * self.context.noise(code), answers)
        return filters.resized(drawn, images.shape[-1]).clamp(0, 1)

    def _groups(self, logits: Tensor) -> Tensor:
        """One column for each combination of hidden classes, with a 1 for the likeliest."""
        index = torch.zeros_like(logits[:, 0], dtype=torch.int64)
        for part in logits[:, : sum(self.hidden_widths)].split(self.hidden_widths, 1):
            index = index * part.shape[1] + part.argmax(1)
        return F.one_hot(index, math.prod(self.hidden_widths)).float()

    def _read(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        groups = self._groups(logits)
        return groups, readouts.winners(logits[:, sum(self.hidden_widths) :] + groups @ self.offsets, self.kept_widths)

    def _draw(self, code: Tensor, answers: Tensor) -> Tensor:
        components = torch.cat([torch.ones_like(code[:, :1]), code, answers], 1) @ self.decoder
        return self.mean + (components * self.spread @ self.axes.T).view(-1, *self.mean.shape)

    def _train(self, rest: Tensor, answers: Tensor, usual: Tensor, images: Tensor) -> None:
        """SSIM rewards faint structure, to which principal components give little room."""
        dims = min(self.dims, rest.shape[1])
        start = torch.eye(rest.shape[1], dims, device=rest.device)
        # Fine components are many and noisy, so they move more slowly.
        pace = (self.spread / self.spread[dims - 1]).sqrt().clamp(max=1)[:, None]
        change = torch.zeros_like(start, requires_grad=True)
        shown = self.typical[len(self.typical) - answers.shape[1] :]
        self.decoder = torch.cat([usual[None], start.T / (1 + self.noise**2), shown]).requires_grad_()
        optimiser = torch.optim.AdamW([self.decoder], RATE, weight_decay=0.1)
        optimiser.add_param_group({"params": [change], "lr": RATE / 3})
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, max(1, self.steps))

        def encoder() -> Tensor:
            weights = start + pace * change
            return weights / (rest @ weights).std(0, correction=0).clamp(min=1e-6)

        for _ in self.context.track(range(self.steps)):
            rows = torch.randint(len(rest), [BATCH]).to(rest.device)
            code = rest[rows] @ encoder()
            loss = 1 - ssim(self._draw(code + self.noise * torch.randn_like(code), answers[rows]), images[rows]).mean()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
        self.encoder, self.decoder = encoder().detach(), self.decoder.detach()


def _small(images: Tensor) -> Tensor:
    return filters.resized(images, min(SIDE, images.shape[-1]))


def _evening(groups: Tensor, logits: Tensor, widths: list[int]) -> Tensor:
    """[groups, classes]: what to add to the kept logits so that every hidden group gets each answer as often."""
    offsets, counts = logits.new_zeros(groups.shape[1], logits.shape[1]), groups.sum(0)[:, None]
    wanted = readouts.winners(logits, widths).mean(0)
    for step in range(1, 201) if widths else ():
        shares = (groups.T @ readouts.winners(logits + groups @ offsets, widths) + wanted) / (counts + 1)
        offsets += 2 * logits.std() * (wanted - shares) / step**0.5
    return offsets


def _transports(code: Tensor, groups: Tensor) -> Tensor:
    """[groups, D, D]: for each, the linear map that gives it the common covariance with the least movement."""

    def power(matrix: Tensor, exponent: float) -> Tensor:
        values, vectors = torch.linalg.eigh(matrix)
        return vectors * values.clamp(min=1e-9) ** exponent @ vectors.T

    code, maps = code.double(), []
    common = code.T @ code / len(code)
    for members in groups.T.bool():
        # A small group borrows from the others.
        own = (code[members].T @ code[members] + code.shape[1] * common) / (members.sum() + code.shape[1])
        root, inverse = power(own, 0.5), power(own, -0.5)
        maps.append(inverse @ power(root @ common @ root, 0.5) @ inverse)
    return torch.stack(maps).float()


@hookimpl
def privplat_defenses() -> list[type[Defense]]:
    return [Redraw]
