"""Trains the network against attackers who read its code. The picture can tell no more than that does."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from privplat import Context, Rows
from privplat.plugins.defenses.obfuscator.network import Redrawer
from privplat.toolkit.batches import fitting, mean_of
from privplat.toolkit.filters import another_photo
from privplat.toolkit.similarity import ssim
from privplat.toolkit.training import finite, one_cycle

BATCH, RATE = 64, 2e-3
ATTACKERS, WIDTH, ATTACK_BATCH, ATTACK_RATE, ATTACK_STEPS = 4, 128, 256, 3e-3, 3
STEPS_BETWEEN_RESTARTS = 60


class Attackers(nn.Module):
    """Several perceptrons, computed as one: codes [N, D] -> logits [attackers, N, groups]."""

    def __init__(self, code: int, groups: int) -> None:
        super().__init__()
        sizes = [(code, WIDTH), (WIDTH, WIDTH), (WIDTH, groups)]
        self.weights = nn.ParameterList(torch.zeros(ATTACKERS, 1 + inputs, outputs) for inputs, outputs in sizes)
        for number in range(ATTACKERS):
            self.restart(number)

    @torch.no_grad()
    def restart(self, number: int) -> None:
        """A network can learn to fool the attackers that it knows, and keep the label for a new one to find."""
        for weights in self.weights:
            weights[number].normal_(std=weights.shape[1] ** -0.5)

    def forward(self, code: Tensor) -> Tensor:
        for depth, weights in enumerate(self.weights):
            code = (F.silu(code) if depth else code) @ weights[:, 1:] + weights[:, :1]
        return code


def train(
    network: Redrawer,
    images: Rows,
    logits: Tensor,
    groups: np.ndarray,
    strength: float,
    noise: float,
    epochs: int,
    context: Context,
) -> None:
    """`groups` numbers each image's combination of labels."""
    device, truth = context.device, torch.as_tensor(groups, device=context.device)
    network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    network.mean.copy_(mean_of(Tensor.detach, images))
    counts = truth.bincount()
    weights = (len(truth) / len(counts) / counts)[truth]
    attackers = Attackers(network.code, len(counts)).to(device)
    defending = torch.optim.AdamW(network.parameters(), RATE, weight_decay=0.05, fused=True)
    attacking = torch.optim.AdamW(attackers.parameters(), ATTACK_RATE, weight_decay=0.01, fused=True)
    latest, totals = torch.zeros(len(images), network.code, device=device), torch.zeros(2, device=device)

    def noisy(code: Tensor) -> Tensor:
        return code + noise * torch.randn_like(code)

    def attack(rows: Tensor) -> None:
        rows = torch.cat([rows, torch.randint(len(images), [ATTACK_BATCH], device=device)])
        losses = F.cross_entropy(attackers(noisy(latest[rows])).mT, truth[rows].expand(ATTACKERS, -1), reduction="none")
        attacking.zero_grad()
        (losses * weights[rows]).mean().backward()
        attacking.step()

    def step(rows: Tensor) -> None:
        batch = another_photo(images[rows], shift=0.05, light=0.15)  # Or it would treat each image as a special case.
        with context.autocast():
            code = network.encode(batch, logits[rows])
            drawn = network.draw(sent := noisy(code), logits[rows])
        lost = (1 - ssim(drawn, batch)).mean() + (drawn - batch).abs().mean()
        # Zero when every attacker is as unsure as can be. Being wrong would only be a leak in reverse.
        sure = ((-attackers(sent).log_softmax(2).mean(2) - math.log(len(counts))) * weights[rows]).mean()
        defending.zero_grad()
        (lost + strength * sure).backward(inputs=list(network.parameters()))
        defending.step()
        latest.index_copy_(0, rows, code.detach())
        totals.add_(torch.stack([lost, sure]).detach())
        for _ in range(ATTACK_STEPS):
            attack(rows)

    batches = max(1, len(images) // fitting(BATCH, least=8))
    schedule, curves = one_cycle(defending, epochs * batches), []
    for epoch in context.track(range(epochs)):
        order = torch.randperm(len(images)).to(device, non_blocking=True)
        for number, rows in enumerate(order.tensor_split(batches), epoch * batches):
            if number % STEPS_BETWEEN_RESTARTS == 0:
                attackers.restart(number // STEPS_BETWEEN_RESTARTS % ATTACKERS)
            step(rows)
            schedule.step()
        curves.append(totals / batches)
        totals.zero_()
    for name, curve in zip(("loss", "the attackers' confidence"), torch.stack(curves).T, strict=True):
        for value in finite(curve):
            context.record(name, value)
    network.eval()
