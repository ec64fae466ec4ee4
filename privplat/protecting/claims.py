"""What may be said of a protected photo, and what may not."""

from collections.abc import Sequence
from pathlib import Path

from privplat.core.data import Target
from privplat.protecting.pictures import Protector
from privplat.storage.queries import Row
from privplat.storage.reader import Reader
from privplat.storage.store import has_store


def stored(defense: str, hidden: Sequence[str], store: Path | None) -> list[Row]:
    """For each hidden target, or for every one if none is named, the stored evaluation in which it leaked most."""
    if not has_store(store):
        return []
    wanted, worst = {name.casefold() for name in hidden}, {}
    for row in sorted(Reader(store).leaks_of(defense), key=lambda row: (not row["demo"], row["score"])):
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
        size = "the photo's own size" if protector.size is None else f"{protector.size} px"
        said = f"Checked: only that the defense ran, on {where}, at {size}. Not checked: that it hides anything."
    if not evaluations:
        return f"{said} The store has no evaluation of it: `privplat run` makes one."
    quotes = [
        f"{row['score']:.2f} on {row['target']} ({row['attack']}, {row['verdict'] or 'no verdict'}, on "
        f"{'demonstration data' if row['demo'] else row['dataset']} at {row['size']} px"
        f"{', a part of the suite' * bool(row['missing'])})"
        for row in evaluations
    ]
    said += f" From 0 (guessing) to 1 (perfect), the strongest attacker in the store scores {'; '.join(quotes)}."
    if other := next((row["size"] for row in evaluations if row["size"] != protector.size), None):
        said += f" At another size it may leak far more: --size {other} applies what was measured."
    return said
