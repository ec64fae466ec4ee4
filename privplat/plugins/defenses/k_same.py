"""k-Same (Newton, Sweeney and Malin 2005), drawing on the defender's images.

Which average an image gets still tells what it looks like, so this is not k-anonymity for the people released.
"""

from collections.abc import Mapping
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from privplat import Defense, Examples, InputError, Rows, hookimpl
from privplat.toolkit.batches import each
from privplat.toolkit.linear import means_by_group


class KSame(Defense):
    """Release the nearest of some averages, each of at least k similar people from the defender's data."""

    name = "k-same"
    remedies = ("images",)
    reads_labels = False

    k: Annotated[int, Field(ge=1)] = 10

    def fit(self, data: Examples) -> None:
        # One mean image for each person, so that k photos of one person never pass for k people.
        people = means_by_group(data.images, data.subjects)[0]
        if len(people) < self.k:
            raise InputError(f"k is {self.k}, but the defender has only {len(people)} subjects")
        flat = people.flatten(1)
        lengths = each(lambda batch: batch.square().sum(1), flat)
        left, group, seeds = torch.randperm(len(people)).numpy(), np.zeros(len(people), int), len(people) // self.k
        for number in range(1, seeds):  # Those who are left in the end form group 0.
            distances = (lengths - 2 * flat @ flat[left[0]]).cpu().numpy()
            nearest = distances[left].argsort(kind="stable")[: self.k]
            group[left[nearest]], left = number, np.delete(left, nearest)
        self.averages = means_by_group(people, group)[0]

    def strengths(self, given: Rows) -> Mapping[str, tuple[float, float]]:
        return {"k": (2, max(3, len(given) // 8))}

    def release(self, images: Tensor) -> Tensor:
        flat = self.averages.flatten(1).double()
        return self.averages[(flat.square().sum(1) - 2 * images.flatten(1).double() @ flat.T).argmin(1)]


@hookimpl
def privplat_defenses() -> list[type[Defense]]:
    return [KSame]
