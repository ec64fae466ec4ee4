"""Plans the attacks on all that a file of stored vectors holds beside the vectors' plain values."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from privplat.core.data.stored.contents import Contents
from privplat.core.engine.graph import Step
from privplat.core.interface.classes import Metric
from privplat.core.interface.data import Array
from privplat.core.plan.attacks import AttackPlanner
from privplat.core.plan.evaluation import Cell, Part, PlannedChain
from privplat.core.plan.selection import ChosenAttack
from privplat.core.steps import defense
from privplat.core.steps import views as steps
from privplat.core.steps.scan import Scan
from privplat.storage.artifacts import Artifact

WIDEST_FOR_SPECIALISTS = 2048
"""Their cost can grow with the square of the width."""


def wider_cells(
    file: Contents,
    aim: AttackPlanner,
    defended: list[PlannedChain],
    pairings: Sequence[ChosenAttack],
    metrics: Sequence[Metric],
    role: str,
) -> Iterator[Cell]:
    """The informed attacks again, on the vectors with their bits, and on those with the other columns.

    They are apart from the plain attacks, which the extra coordinates would weaken.
    """
    width = file.values.shape[1]
    views: list[tuple[str, list[Step], int]] = []
    releases = [one.release for one in defended]
    if file.bits.size:
        alone = len(defended[0].stages) == 1
        function, arguments = (steps.beside, {"extra": file.bits}) if alone else (steps.with_bits, {})
        releases = [_step("add the bits", function, arguments, one) for one in releases]
        views.append(("with the bits", releases, width := width + file.bits.shape[1]))
    # A kept label that stands in the file says nothing of the vectors' use.
    if file.columns and role == "hide":
        extra = np.hstack(list(file.columns.values()))
        releases = [_step("add the other columns", steps.beside, {"extra": extra}, one) for one in releases]
        views.append(("with the other columns", releases, width + extra.shape[1]))
    for name, releases, width in views:
        for pairing in pairings:
            attack = pairing.attack
            affordable = pairing.named or not attack.specialist or width <= WIDEST_FOR_SPECIALISTS
            if "vectors" in pairing.kinds and (attack.knows == "informed" or pairing.named) and affordable:
                yield _cell(aim, replace(pairing, named=False), defended, releases, metrics, f"{attack.label} {name}")


def parts(
    file: Contents, aim: AttackPlanner, defended: list[PlannedChain], metrics: Sequence[Metric]
) -> Iterator[Part]:
    def part(what: str, source: Step | Array, remedy: str | None, **traits: bool) -> Part:
        if not isinstance(source, Step):
            source = Step(f"read {what}", defense.ready_made, {"values": source}, by_row=True)
        measured = metrics if traits.get("scored") else ()
        cell = _cell(
            aim, ChosenAttack(Scan(), ("vectors",)), defended, [source] * len(defended), measured, f"scan of {what}"
        )
        return Part(what, remedy, cell, **traits)

    for name, features in file.columns.items():
        yield part(f"the column {name}", features, "Save the file without it", scored=True)
    if file.low_bits.size and len(defended[0].stages) == 1:
        yield part("the vectors' low bits", file.low_bits, None, scored=True)
    if file.failures.any():
        features = np.column_stack([file.failures > 0, file.failures, file.values[:, 0] * (file.failures > 0)])
        yield part("the failed rows", features.astype(np.float32), "Encode those images again", scored=True)
    if file.names is not None and file.names.size:
        yield part("the file names", file.names, "Use random names, or add names=private if they are not shared")
    if file.order is not None:
        yield part("the row order", file.order, "Shuffle the rows, or add order=private if it is not shared")
    for name, order in file.other_joins.items():
        source = _step(f"put the vectors in {name}", steps.reordered, {"order": order}, defended[0].releases[0])
        remedy = "The names may be out of order with their vectors: save the file again"
        yield part(f"the vectors, taken in {name}", source, remedy, speculative=True)


def _step(label: str, function: Callable[..., Artifact], arguments: dict[str, Array], released: Step) -> Step:
    return Step(label, function, arguments, {"released": released}, by_row=True)


def _cell(
    aim: AttackPlanner,
    pairing: ChosenAttack,
    defended: list[PlannedChain],
    releases: list[Step],
    metrics: Sequence[Metric],
    label: str,
) -> Cell:
    shown = [replace(one, releases=[release]) for one, release in zip(defended, releases, strict=True)]
    return aim.cell(pairing, shown, metrics, label)
