"""The tuned optimiser. It walks on the 8-bit grid, and stops at the first image that the fp32 classifier accepts."""

from collections.abc import Callable
from dataclasses import dataclass, fields

import torch
from torch import Tensor

from privplat.plugins.defenses.k_attribute.goal import Goal, Network, identity_distance
from privplat.toolkit.batches import on_host

OVERSHOOT = 0.15  # The slack that steps aim for, so that they cross the boundary rather than approach it.
STRIDE = 0.5  # Of the linearised distance, where several goals could upset each other. One alone takes all of it.
LONGEST_STEP = 0.15  # In L2. Further than this, a network's gradient says little.
HALVINGS = 7
SHRINK, FADE = 0.4, 0.8
MOMENTUM, EASY_STEPS = 0.7, 6
IDENTITY_WEIGHT = 10  # Makes embedding distances comparable to log scores.
BLIND_STEPS = 4  # On a GPU, between two looks at who has finished.


@dataclass(frozen=True)
class Models:
    """`judge` is the classifier in fp32. `classify` and `embed` steer the search, and may be less exact."""

    judge: Network
    classify: Network
    embed: Network | None = None


@dataclass
class _State:
    """The images in progress. Nothing is shared between rows, so an image's path does not depend on its batch."""

    index: Tensor
    levels: Tensor
    """The original, in 0..255."""
    answers: Tensor
    identity: Tensor
    offset: Tensor
    """The perturbation before it is rounded."""
    velocity: Tensor
    bias: Tensor
    """How far the judge's slack was found to lie from the steering model's."""
    drifted: Tensor
    """Whether the identity was ever found too far off. Until then it needs no gradient."""
    age: Tensor
    finished: Tensor
    met: Tensor

    def __getitem__(self, rows: Tensor | slice) -> "_State":
        return _State(*(getattr(self, field.name)[rows] for field in fields(self)))

    def joined(self, other: "_State") -> "_State":
        return _State(*(torch.cat([getattr(self, field.name), getattr(other, field.name)]) for field in fields(self)))

    def images(self) -> Tensor:
        return (self.levels + self.offset.round()) / 255


@dataclass(frozen=True)
class Search:
    goal: Goal
    models: Models
    steps: int
    drift: float
    """How far the identity embedding may move."""
    batch: int

    def __call__(self, images: Tensor, progress: Callable[[float], None]) -> tuple[Tensor, Tensor]:
        """The perturbed 8-bit images, and whether each met the goal."""
        result, ok = images.clone(), torch.zeros(len(images), dtype=torch.bool, device=images.device)
        waiting = self._start(images)
        state, entered = waiting[waiting.index[: self.batch]], min(self.batch, len(images))
        while len(state.index):
            state = self._advance_batch(state)
            if (finished := state.finished).any():
                over = state[finished]
                result[over.index], ok[over.index] = over.images(), over.met
                newcomers = waiting.index[entered : entered + int(finished.sum())]
                state, entered = state[~finished].joined(waiting[newcomers]), entered + len(newcomers)
                progress((entered - len(state.index)) / len(images))
        return result, ok

    @torch.no_grad()
    def _start(self, images: Tensor) -> _State:
        batches, embed = images.split(self.batch), self.models.embed
        answers = torch.cat([self.goal.answers(self.models.judge(batch)) for batch in batches])
        identity = images.new_zeros(len(images), 0) if embed is None else torch.cat([embed(b) for b in batches])
        zeros = images.new_zeros(()).expand_as(images)
        index = torch.arange(len(images), device=images.device)
        levels, no = (images * 255).round(), index < 0
        return _State(index, levels, answers, identity, zeros, zeros, 0.0 * answers, no, 0 * index, no, no)

    def _advance_batch(self, state: _State) -> _State:
        index = state.index
        if on_host(index.device):
            self._advance(state)
            return state
        # cuDNN plans anew for each batch size, so batches are padded to a few sizes.
        size = min(self.batch, max(32, 1 << (len(index) - 1).bit_length()))
        padded = state[torch.arange(size, device=index.device) % len(index)]
        for _ in range(BLIND_STEPS):
            self._advance(padded)
        return padded[: len(index)]

    def _advance(self, state: _State) -> None:
        """Judge the present images, and take one step from those that are not finished."""
        current = state.images().requires_grad_()
        steered = self.goal.slack(logits := self.models.classify(current), state.answers)
        idle = torch.full_like(steered[:, 0], OVERSHOOT)
        drift_left = _among(state.drifted, self._drift_left, idle, current, state.identity)

        with torch.no_grad():
            hopeful, spent = ((steered + state.bias).amin(1) > 0) & (drift_left > 0), state.age >= self.steps
            judged = (hopeful | spent) & ~state.finished
            logits = _among(judged, self.models.judge, logits.float(), current)
            exact = self.goal.slack(logits, state.answers)
            near = _among(judged, self._drift_left, idle, current, state.identity) > 0
            state.met = state.met.where(~judged, self.goal.met(logits, state.answers) & near)
            state.finished = state.finished | judged & (spent | (exact.amin(1) > 0) & near)
            state.bias = state.bias.where(~judged[:, None], exact - steered)
            state.drifted = state.drifted | ~near

        # One backward pass serves all the goals, each weighted by what it lacks: the gradient of a squared hinge.
        slack = torch.column_stack([steered + state.bias, drift_left])
        lacking = (OVERSHOOT - slack.detach()).clamp(min=0)
        weights = lacking / lacking.norm(dim=1, keepdim=True).clamp(min=1e-12)
        (gradient,) = torch.autograd.grad((weights * slack).sum(), current)
        self._step(state, gradient / 255, (weights * lacking).sum(1))

    def _drift_left(self, images: Tensor, identity: Tensor) -> Tensor:
        """[N]: positive while a kept identity is within its allowed drift."""
        if self.models.embed is None:
            return images.new_ones(len(images))
        return IDENTITY_WEIGHT * (self.drift - identity_distance(self.models.embed(images), identity))

    @torch.no_grad()
    def _step(self, state: _State, gradient: Tensor, lacking: Tensor) -> None:
        """Step along the gradient, by a share of what the linearised margin says is lacking.

        Early steps also shrink the part of the perturbation that the gradient has no use for, which keeps it small.
        Later ones gather momentum instead: goals that pull against each other would make them zigzag.
        """
        age = state.age.view(-1, 1, 1, 1)
        length = torch.linalg.vector_norm(gradient, dim=(1, 2, 3), keepdim=True).clamp(min=1e-12)
        direction = gradient / length
        lacking, alone = lacking.view_as(length), len(self.goal.attributes) == 1 and self.models.embed is None
        distance = ((1 if alone else STRIDE) * lacking / length).clamp(max=255 * LONGEST_STEP)
        idle = state.offset - direction * _along(direction, state.offset)
        # Alone, shrinking would undo as much as the last, short steps gain.
        shrunk = state.offset - SHRINK * FADE**age * (lacking.clamp(max=1) if alone else 1) * idle
        if alone:
            distance = _after_rounding(shrunk, direction, _along(direction, state.offset.round()) + distance, distance)
        state.velocity = ((age - EASY_STEPS) / 10).clamp(0, MOMENTUM) * state.velocity + distance * direction
        moved = shrunk + state.velocity
        moved = moved.clamp(-state.levels, 255 - state.levels)
        state.offset = state.offset.where(state.finished.view(-1, 1, 1, 1), moved)
        state.age = state.age + 1


def _along(direction: Tensor, offset: Tensor) -> Tensor:
    return (direction * offset).sum((1, 2, 3), keepdim=True)


def _after_rounding(start: Tensor, direction: Tensor, wanted: Tensor, guess: Tensor) -> Tensor:
    """The length of the step whose rounded end lies so far along the direction, by bisection."""
    short, far = 0 * guess, 2 * guess + 255 * LONGEST_STEP
    for _ in range(HALVINGS):
        middle = (short + far) / 2
        enough = _along(direction, start.addcmul(middle, direction).round_()) >= wanted
        short, far = short.where(enough, middle), middle.where(enough, far)
    return far


def _among(mask: Tensor, function: Callable[..., Tensor], others: Tensor, *inputs: Tensor) -> Tensor:
    """The function's result for the masked rows. A GPU works on all rows, since picking some needs the host."""
    if not on_host(mask.device):
        return function(*inputs).where(mask.view(-1, *[1] * (others.ndim - 1)), others)
    return others.index_put((mask,), function(*(one[mask] for one in inputs)).to(others)) if mask.any() else others
