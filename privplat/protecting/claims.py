"""What may be said of a protected photo, and what may not."""

from collections.abc import Sequence
from pathlib import Path

from privplat.protecting.pictures import Protector
from privplat.storage.queries import Row
from privplat.storage.reader import Reader
from privplat.storage.store import has_store
from privplat.targets.base import Target


def stored(defense: str, hidden: Sequence[str], size: int | None, store: Path | None) -> list[Row]:
    """For each hidden target, or for every one if none is named, the stored evaluation in which it leaked most.

    Those at `size` come first. One at another size can warn but not reassure, so it counts only if it found a leak.
    """
    if not has_store(store):
        return []
    wanted, worst = {name.casefold() for name in hidden}, {}
    rows = [row for row in Reader(store).leaks_of(defense) if row["size"] == size or row["verdict"] == "leak"]
    for row in sorted(rows, key=lambda row: (not row["demo"], row["size"] == size, row["score"])):
        if not wanted or row["target"].casefold() in wanted:
            worst[row["target"].casefold()] = row
    return list(worst.values())


def line(protector: Protector, hidden: Sequence[Target], evaluations: Sequence[Row]) -> str:
    if defense := protector.adversarial:
        where = "for each face, found again in the saved file" if protector.faces else "on each saved file"
        goal, covered = defense.claim()
        ignored = "".join(f"{target.name}, which it does not hide; " for target in hidden if target.name not in covered)
        said = (
            f"Checked: {where}, {goal}. Not checked: {ignored}any other model. Fooling this classifier is not hiding "
            "from a retrained one, or from someone who reverses its answer."
        )
    else:
        where = "each face that was found" if protector.faces else "the whole picture"
        said = (
            f"Checked: only that the defense ran, on {where}, at {_size(protector)}. Not checked: that it hides "
            "anything. An attacker who is retrained on its output does better than a ready-made face matcher."
        )
    size = protector.working_size
    if applied := [row for row in evaluations if row["size"] == size]:
        said += f" From 0 (guessing) to 1 (perfect), the strongest attacker in the store scores {_quotes(applied)}."
    else:
        how = f": `privplat run --size {size}` makes one" if size else ""
        said += f" The store has no evaluation of it at this size{how}."
    if others := [row for row in evaluations if row["size"] != size]:
        said += (
            f" At a size that was not applied here it leaks, and scores {_quotes(others)} on a scale of 0 to 1. "
            f"This one may leak far more, or less: --size {others[0]['size']} applies what was measured."
        )
    return said


def _size(protector: Protector) -> str:
    if protector.size is not None:
        return f"{protector.size} px"
    return "the photo's own size" if protector.hiding_size is None else f"no more than {protector.hiding_size} px"


def _quotes(evaluations: Sequence[Row]) -> str:
    return "; ".join(
        f"{row['score']:.2f} on {row['target']} ({row['attack']}, {row['verdict'] or 'no verdict'}, on "
        f"{'demonstration data' if row['demo'] else row['dataset']} at {row['size']} px"
        f"{', a part of the suite' * bool(row['missing'])})"
        for row in evaluations
    )
