"""What a perturbation must achieve, apart from how it is searched for."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

Network = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Attribute:
    classes: int
    hidden: bool
    to: int | None = None
    """The class that a hidden attribute must take. By default any but its own."""


@dataclass(frozen=True)
class Goal:
    """`logits` are [N, all classes], and `answers` [N, k] are the classifier's on the original images."""

    attributes: list[Attribute]
    margin: float

    def answers(self, logits: Tensor) -> Tensor:
        return torch.stack([head.argmax(1) for head in self._heads(logits)], dim=1)

    def met(self, logits: Tensor, answers: Tensor) -> Tensor:
        """[N]: the answer changed for each hidden attribute, and held for each kept one (Eq. 4)."""
        return torch.stack([wanted > rival for wanted, rival in self._wanted_and_rival(logits, answers)], dim=1).all(1)

    def hinge(self, logits: Tensor, answers: Tensor) -> Tensor:
        """[N]: Eq. 8-10, on softmax scores. The maximum leaves out the wanted class, or the margin would do nothing."""
        terms = [
            (rival.exp() - wanted.exp()).clamp(min=-self.margin)
            for wanted, rival in self._wanted_and_rival(logits, answers)
        ]
        return torch.stack(terms).sum(0)

    def slack(self, logits: Tensor, answers: Tensor) -> Tensor:
        """[N, k]: positive exactly where `hinge` has reached its margin, but in log scores, which do not saturate."""
        margin = torch.tensor(self.margin).log().item()
        leads = [
            w - rival.logaddexp(torch.full_like(rival, margin)) for w, rival in self._wanted_and_rival(logits, answers)
        ]
        return torch.stack(leads, dim=1)

    def _heads(self, logits: Tensor) -> tuple[Tensor, ...]:
        return logits.float().split([attribute.classes for attribute in self.attributes], dim=1)

    def _wanted_and_rival(self, logits: Tensor, answers: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """For each attribute, the log score of the wanted class, and of the best other one."""
        for attribute, head, answer in zip(self.attributes, self._heads(logits), answers.T, strict=True):
            scores, wanted = head.log_softmax(1), answer
            if attribute.to is not None:
                wanted = torch.full_like(answer, attribute.to)
            elif attribute.hidden:
                wanted = _without(scores, answer).argmax(1)
            yield scores.gather(1, wanted[:, None])[:, 0], _without(scores, wanted).amax(1)


def identity_distance(embeddings: Tensor, originals: Tensor) -> Tensor:
    """[N]: the distance of Eq. 11, between embeddings of unit length."""
    return (F.normalize(embeddings.float()) - F.normalize(originals.float())).norm(dim=1)


def _without(scores: Tensor, classes: Tensor) -> Tensor:
    return scores.scatter(1, classes[:, None], -torch.inf)
