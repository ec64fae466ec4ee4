"""Reads subjects and labels from the names of a dataset's folders, where it has no table."""

from collections import Counter
from collections.abc import Sequence
from statistics import median

from privplat import InputError

SUBJECT, SKIP = "subject", "-"
FEWEST_PEOPLE = 6
PARTS = {"train", "training", "val", "valid", "validation", "test", "testing"}


def read(
    files: Sequence[str], pattern: str | None, patients: Sequence[str] | None
) -> tuple[dict[str, list[str]], list[str]]:
    """Columns by name, `subject` perhaps among them, and notes on how they were understood.

    `patients` are the subjects that the files themselves name.
    """
    paths = [name.split("/")[:-1] for name in files]
    depth = max(map(len, paths))
    levels = [[path[level] if level < len(path) else "" for path in paths] for level in range(depth)]
    if pattern is not None:
        names = [name.strip() for name in pattern.replace("\\", "/").strip("/").split("/")]
        if len(names) > depth or not all(names) or len(set(names) - {SKIP}) < len(names) - names.count(SKIP):
            raise InputError(f"--folders {pattern} must give each of at most {depth} folder levels its own name, or -")
        return {name: level for name, level in zip(names, levels, strict=False) if name != SKIP}, []

    columns: dict[str, list[str]] = {}
    for level in levels:
        sizes = Counter(name.casefold() for name in level if name)
        if len(sizes) < 2 or sizes.keys() <= PARTS or SUBJECT in columns:
            continue
        each = median(sizes.values())
        if patients and len(set(zip(level, patients, strict=True))) == len(sizes):
            continue  # Each folder is within one patient.
        if patients or len(sizes) < FEWEST_PEOPLE or each > 4 * len(sizes):
            columns["label" + f"_{len(columns) + 1}" * bool(columns)] = level
        elif len(sizes) >= each:
            columns[SUBJECT] = level
        else:
            raise InputError(
                f"{len(sizes)} folders of about {each:.0f} images each could be people or classes. Say which, with "
                "--folders subject or --folders label, or for two levels with such as --folders label/subject"
            )
    taken = " and ".join(f"as {name} (such as {next(filter(None, level))})" for name, level in columns.items())
    return columns, [f"There is no table, so folder names are read {taken}. --folders changes that."] * bool(columns)
