"""Plans the attacks on all that the files of a release hold beside its plain vectors or pixels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from privplat.core.data.cohort import Cohort
from privplat.core.data.stored.contents import Contents
from privplat.core.data.stored.copies import NAMES, CopyContents
from privplat.core.data.stored.vectors import VectorContents
from privplat.core.engine.graph import Step
from privplat.core.engine.keys import digest
from privplat.core.interface.classes import Metric, ThreatModel
from privplat.core.interface.sources import Array
from privplat.core.plan.attacks import AttackPlanner
from privplat.core.plan.evaluation import FilePart, PlannedAttack, PlannedChain
from privplat.core.plan.selection import ChosenAttack
from privplat.core.steps import copies, views
from privplat.core.steps.defense import ready_made
from privplat.core.steps.scan import Scan
from privplat.storage.artifacts import Artifact

WIDEST_FOR_SPECIALISTS = 2048
"""Their cost can grow with the square of the width."""
RENAME = "Use random names, or add names=private if they are not shared"
STRIP = "Strip the metadata"


def wider_attacks(
    file: VectorContents,
    planner: AttackPlanner,
    defended: list[PlannedChain],
    chosen: Sequence[ChosenAttack],
    metrics: Sequence[Metric],
) -> Iterator[PlannedAttack]:
    """The informed attacks again, on the vectors with their bits, and on those with the other columns.

    They are apart from the plain attacks, which the extra coordinates would weaken. The readers of digits also get
    those that float32 rounds away.
    """
    if file.remainders.size and not defended[0].stages:
        step = Step("read the low digits", ready_made, {"values": file.remainders}, by_row=True)
        for one in (one for one in chosen if one.plugin.variant == "digits" and "vectors" in one.kinds):
            seen = [chain.seen_as(step) for chain in defended]
            yield planner.plan(replace(one, named=False), seen, metrics, f"{one.plugin.label} with the low digits")
    width, extras = file.values.shape[1], {"the bits": file.bits}
    # A kept label that stands in the file says nothing of the vectors' use.
    if file.columns and planner.role == "hide":
        extras["the other columns"] = np.hstack(list(file.columns.values()))
    for name, extra in ((name, extra) for name, extra in extras.items() if extra.size):
        changed = extra is file.bits and bool(defended[0].stages)
        function, arguments = (views.with_bits, {}) if changed else (views.beside, {"extra": extra})
        defended = [one.seen_as(_view(f"add {name}", function, arguments, one.release)) for one in defended]
        width += extra.shape[1]
        for one in (one for one in chosen if "vectors" in one.kinds):
            affordable = not one.plugin.specialist or width <= WIDEST_FOR_SPECIALISTS
            if one.named or (ThreatModel.of(one.plugin).knows == "informed" and affordable):
                yield planner.plan(replace(one, named=False), defended, metrics, f"{one.plugin.label} with {name}")


def comparison(file: Contents | None, cohort: Cohort, label: str) -> Step | None:
    if not isinstance(file, CopyContents):
        return None
    arguments, key = {"originals": file.originals, "copies": file.images}, [cohort.images_key, file.key]
    key += [digest(one) for one in file.originals[file.count :] if not callable(one)]
    return Step(f"compare {label} with the originals", copies.compare, arguments, keyed_by=key, by_row=True)


def parts(
    file: Contents,
    compared: Step | None,
    planner: AttackPlanner,
    defended: list[PlannedChain],
    metrics: Sequence[Metric],
) -> Iterator[FilePart]:
    def part(what: str, view: Step | Array, remedy: str | None, **traits: bool) -> FilePart:
        step = view if isinstance(view, Step) else Step(f"read {what}", ready_made, {"values": view}, by_row=True)
        seen, measured = [one.seen_as(step) for one in defended], metrics if traits.get("scored") else ()
        return FilePart(
            what, remedy, planner.plan(ChosenAttack.anywhere(Scan()), seen, measured, f"scan of {what}"), **traits
        )

    if file.names is not None and file.names.size:
        yield part(NAMES, file.names, RENAME)
    if isinstance(file, CopyContents):
        yield from (part(name, features, STRIP, scored=True) for name, features in file.columns.items())
        if file.transparent and compared:
            yield part("the transparency", compared, "Save the copies without transparency", scored=True)
    if not isinstance(file, VectorContents):
        return
    for name, features in file.columns.items():
        yield part(f"the column {name}", features, "Save the file without it", scored=True)
    if file.low_bits.size and not defended[0].stages:
        yield part("the vectors' low bits", file.low_bits, None, scored=True)
    if file.failures.any():
        features = np.column_stack([file.failures > 0, file.failures, file.values[:, 0] * (file.failures > 0)])
        yield part("the failed rows", features.astype(np.float32), "Encode those images again", scored=True)
    if file.order is not None:
        yield part("the row order", file.order, "Shuffle the rows, or add order=private if it is not shared")
    for name, order in file.other_joins.items():
        view = _view(f"put the vectors in {name}", views.reordered, {"order": order}, defended[0].releases[0])
        remedy = "The names may be out of order with their vectors: save the file again"
        yield part(f"the vectors, taken in {name}", view, remedy, speculative=True)


def _view(label: str, function: Callable[..., Artifact], arguments: dict[str, Array], released: Step) -> Step:
    return Step(label, function, arguments, {"released": released}, by_row=True)
