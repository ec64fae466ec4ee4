"""Erasure by matching densities, after LEOPARD (Saillenfest and Lemberger 2025) and Obliviator (Akbari et al. 2026).

Both minimise a kernel measure of dependence. Here the code is also short and noisy, since a few thousand people can
show that two densities agree only in a few dimensions, and only at a coarse scale.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from privplat import Defense, Examples, InputError, Model, Rows, Target
from privplat.plugins.defenses.erase import losses
from privplat.toolkit import readouts
from privplat.toolkit.linear import Scaler, group_means
from privplat.toolkit.principal import Span
from privplat.toolkit.training import finite

COMPONENTS, HIDDEN, PEOPLE, RATE = 128, 64, 256, 3e-3
FAINTEST = 0.05
"""The least weight of a direction at the start."""


class Coder(nn.Module):
    """A linear map, and a small correction that bends it."""

    def __init__(self, inputs: int, guesses: int, dims: int) -> None:
        super().__init__()
        self.linear, self.shift = nn.Parameter(torch.eye(inputs, dims)), nn.Parameter(torch.zeros(guesses, dims))
        self.first, self.last = nn.Linear(dims + guesses, HIDDEN), nn.Linear(HIDDEN, dims)
        nn.init.zeros_(self.last.weight)

    def forward(self, inputs: Tensor, guessed: Tensor) -> Tensor:
        code = inputs @ self.linear + guessed @ self.shift
        return code + self.last(F.silu(self.first(torch.cat([code, guessed], 1))))


class Nonlinear(Defense):
    """A short, noisy code for the kept targets, trained to have the same density in every hidden class."""

    name = "erase"
    variant = "nonlinear"
    accepts = remedies = ("vectors",)

    strength: NonNegativeFloat = 10.0
    """The weight of the hidden targets' dependence, against that of the kept ones' loss."""
    dims: Annotated[int, Field(ge=1, le=COMPONENTS)] = 8
    noise: NonNegativeFloat = 0.2
    """Added to each coordinate of the code, whose own deviation is 1."""
    steps: PositiveInt = 500

    def uses(self, hide: Sequence[Target], keep: Sequence[Target]) -> Mapping[str, Model]:
        if not any(target.kind in ("label", "quantity", "identity") for target in hide):
            raise InputError("it erases a column or identity, so the study must hide one")
        return {}

    def strengths(self, given: Rows) -> Mapping[str, tuple[float, float]]:
        return {"strength": (3, 30), "dims": (16, 2), "noise": (0.1, 0.8)}

    def fit(self, data: Examples) -> None:
        vectors, seed = data.images[:], self.context.seed
        labels = [target for target in data.hide if target.kind == "label"]
        self.widths = [len(target.classes) for target in labels]
        self.hidden, unseen = readouts.side_by_side(
            [readouts.logits(vectors, data, one, seed) for one in labels], vectors
        )
        guessed = readouts.winners(unseen, self.widths)
        self.reading, inputs = self._inputs(vectors, guessed, data)
        self.coder = Coder(inputs.shape[1], guessed.shape[1], min(self.dims, inputs.shape[1])).to(vectors.device)
        self._train(inputs, guessed, data)
        with torch.no_grad():
            code = self.coder.eval()(inputs, guessed)
        self.centre, self.spread = code.mean(0), code.std(0, correction=0).clamp(min=1e-6)

    @torch.no_grad()
    def release(self, vectors: Tensor) -> Tensor:
        guessed = readouts.winners(readouts.read(vectors, self.hidden), self.widths)
        code = (
            self.coder(readouts.read(torch.cat([vectors, guessed], 1), self.reading), guessed) - self.centre
        ) / self.spread
        return code + self.noise * self.context.noise(code)

    def _inputs(self, vectors: Tensor, guessed: Tensor, data: Examples) -> tuple[Tensor, Tensor]:
        """A linear reading of a vector and its guessed classes, with the most useful coordinates first.

        It starts with the kept columns' estimates. Each guessed class's mean is taken out.
        """
        seed, scale = self.context.seed, Scaler(vectors)
        readings = [
            readouts.ridge(vectors, outputs, data.subjects, seed)
            for target in data.keep
            if (outputs := _outputs(data, target)) is not None
        ]
        weights, estimates = readouts.side_by_side(readings, vectors)
        span = Span(vectors, scale, COMPONENTS)
        axes = span.axes / span.spread.clamp(min=1e-12).sqrt() / scale.scale[:, None]
        weights = torch.cat([weights, torch.cat([-(scale.mean @ axes)[None], axes])], 1)
        values = torch.cat([estimates, readouts.read(vectors, weights[:, estimates.shape[1] :])], 1).double()
        design = torch.cat([torch.ones_like(values[:, :1]), guessed], 1)
        means = torch.linalg.pinv(design) @ values
        values, weights = values - design @ means, torch.cat([weights[:1] - means[:1], weights[1:], -means[1:]])
        count, linked = estimates.shape[1], any(target.kind == "identity" for target in data.keep)
        rest = _by_identity(values[:, count:], data.subjects) if linked else _by_size(values[:, count:])
        turn = torch.block_diag(torch.diag(values[:, :count].square().mean(0).clamp(min=1e-18).rsqrt()), rest)
        return weights @ turn, (values @ turn).float()

    def _train(self, inputs: Tensor, guessed: Tensor, data: Examples) -> None:
        kept: list[Target | None] = [*data.keep] or [None]
        uses = nn.ModuleList(losses.Use(one, data, inputs, len(self.coder.last.bias)) for one in kept).to(inputs.device)
        hidden = [losses.classes_of(data, one) for one in data.hide if one.kind in ("label", "quantity")]
        unlinked = any(target.kind == "identity" for target in data.hide)
        free = [one for one in self.coder.parameters() if one is not self.coder.linear]
        optimiser = torch.optim.AdamW([*free, *uses.parameters()], RATE, weight_decay=0)
        optimiser.add_param_group({"params": [self.coder.linear], "weight_decay": 1})
        schedule, totals = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, self.steps), []
        pairs = _Pairs(data.subjects, self.context.seed)
        for _ in self.context.track(range(self.steps)):
            rows = torch.as_tensor(pairs.draw(), device=inputs.device)
            code, paired = self.coder(inputs[rows], guessed[rows]), (rows[::2] != rows[1::2]).float()
            code = (code - code.mean(0)) / (code.std(0, correction=0) + 1e-6)
            code = (code + self.noise * torch.randn_like(code)) / (1 + self.noise**2) ** 0.5
            alike = losses.kernel(code)
            leaks = [losses.dependence(alike, one[rows]) for one in hidden] + [losses.linkage(alike, paired)] * unlinked
            loss = (
                torch.stack([use(code, rows, paired) for use in uses]).mean() + self.strength * torch.stack(leaks).sum()
            )
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
            totals.append(loss.detach())
        for part in torch.stack(totals).split(25):
            self.context.record("loss", finite(part.mean()[None])[0])


class _Pairs:
    """Draws two photos of each of some people. One who has a single photo gives it twice."""

    def __init__(self, subjects: np.ndarray, seed: int) -> None:
        self._order, self._generator = np.argsort(subjects, kind="stable"), np.random.default_rng(seed)
        _, self._starts, self._counts = np.unique(subjects[self._order], return_index=True, return_counts=True)

    def draw(self) -> np.ndarray:
        people = self._generator.permutation(len(self._counts))[:PEOPLE]
        counts = self._counts[people]
        first = self._generator.integers(counts)
        second = (first + 1 + self._generator.integers(np.maximum(1, counts - 1))) % counts
        return self._order[self._starts[people, None] + np.column_stack([first, second])].ravel()


def _outputs(data: Examples, target: Target) -> Tensor | None:
    if target.kind == "label":
        return readouts.class_outputs(data, target)[:, 1:]  # The first class follows from the others.
    return losses.standard_scores(data, target).double() if target.kind == "quantity" else None


def _by_size(values: Tensor) -> Tensor:
    return torch.eye(values.shape[1]).to(values) / values.std(0).max().clamp(min=1e-9)


def _by_identity(values: Tensor, subjects: np.ndarray) -> Tensor:
    """White directions, each weighted by the share of its variance that lies between people, the largest first."""
    deviations = values - group_means(values, subjects)
    within = deviations.T @ deviations / max(1, len(subjects) - len(set(subjects.tolist())))
    total = values.T @ values / len(values)
    ridge = (0.1 * within.diagonal().mean() + 1e-6 * total.diagonal().mean() + 1e-30) * torch.eye(len(total)).to(total)
    white = torch.linalg.inv(torch.linalg.cholesky(within + ridge)).T
    ratios, directions = torch.linalg.eigh(white.T @ total @ white)
    ratios = ratios.clamp(min=1e-6)
    return (white @ directions / ratios.sqrt() * ((ratios - 1) / ratios).clamp(min=FAINTEST)).flip(1)
