"""A finding is a reason to trust a result less. docs/method.md explains each code."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NotRequired, TypedDict

from privplat.errors import some

MOST_NAMES = 10_000


class Finding(TypedDict):
    code: str
    message: str
    remedy: str
    blocks: bool
    """Whether it bars `none-found`."""
    files: NotRequired[list[str]]
    """Those that it is about. Its message ends in the first few."""
    attack: NotRequired[str]
    """One that scored higher in an earlier run."""


CONDITIONS = {
    "minority-exposed": "Protect or withhold the people who are singled out",
    "fine-detail": "Use a stronger defense, or more subjects",
    "read-backwards": "Treat it as a leak, and run an informed attacker",
    "partial-suite": "Leave out --attack, and mend any attack that could not finish",
    "no-informed-attacker": "Leave out --attack",
    "control-silent": "Use more data, or a larger --size",
    "released-unchanged": "Withhold the images that the defense leaves as they are",
    "low-bits-tell": "Round the vectors before you share them",
    "no-images": "If that is meant, name the targets with --hide",
    "members-unknown": "Say who trained it in a column called membership",
}
"""These matter only to `none-found`. They stand in the verdict's reason, and are not repeated as flags."""
BLOCKING = {
    "plugin-broken": "Fix or remove the plugin",
    "small-batches": "Drop the cache, and run with more GPU memory",
    "attack-deleted": "Run the study again",
    "check-failed": "Mend the step that failed, and run again",
    "defense-doubt": "Run the defense as production does",
    "kept-at-floor": "Check that each vector or copy has its own name, and that the pipeline works",
    "uncertain-join": "Give the release and the dataset the same folders",
    "not-audited": "Save the file without it",
    "part-tells": "Save the file without it",
    "copies-unchanged": "Withhold them, or anonymise them again",
    "copies-unchecked": "Audit all of them, without --limit",
    "seeds-missing": "Run it with all the seeds",
    "preview-shows-original": "Strip the metadata",
    "subjects-unnamed": "Give --subject-pattern. If each image is of another person, give --subject-pattern '.*'",
    "group-exposed": "Protect or withhold that group",
    "no-face-recogniser": "Run with a network, or save an ArcFace-style ONNX file as $PRIVPLAT_DOWNLOADS/arcface.onnx",
    "rises-with-photos": "Release fewer images of each person, or do not let them be linked",
    "rises-with-data": "Audit with more subjects, until the score levels off",
}
CAUTIONS = {
    "attack-failed": "Fix it, and run again",
    "attack-unfit": "Leave out --attack",
    "attack-lacked-input": "Give the images or weights that it lacked, or the encoder as a torch.export file",
    "worse-than-chance": "Run an informed attacker",
    "attacker-silent": "Use more data, or a larger --size",
    "informed-below-naive": "Use more data, or train the informed attacker longer",
    "earlier-higher": "Go by the higher score",
    "stopped-at-leak": "For the whole score, leave out --stop-at-leak",
    "older-suite": "Run the study again",
    "constant-release": "Check the kept targets' scores",
    "defense-failed": "Withhold those images",
    "few-subjects": "Use more data or folds",
    "reduced-size": "Give a larger --size, or release the images at no more than the audited size",
    "ranges": "Declare the column as classes or as a quantity, with --kind",
    "unlabelled": "Label them, if they differ from the others",
    "rare-class": "Use more data, or merge classes",
    "unseen-class": "Use more data, or merge classes",
    "duplicates": "Give the copies one subject",
    "not-joined": "List the same images in the dataset and in the release",
    "metadata": "Strip it, unless it is meant to be shared",
    "under-transparency": "Save the copies without transparency",
    "failed-rows": "Encode those images again",
    "join-unchecked": "--keep a label that the release should tell",
}
REMEDIES = CONDITIONS | BLOCKING | CAUTIONS


def finding(code: str, message: str, remedy: str | None = None, blocks: bool | None = None) -> Finding:
    """By default, with the remedy that its code has, and blocking as its code does."""
    blocks = code not in CAUTIONS if blocks is None else blocks
    return Finding(code=code, message=message, remedy=remedy or REMEDIES[code], blocks=blocks)


def naming(
    code: str, what: str, files: Sequence[str], remedy: str | None = None, blocks: bool | None = None, shown: int = 10
) -> Finding:
    """A finding that counts some files, says `what` of them, and names them."""
    return finding(code, f"{len(files)} {what}: {some(files, shown)}", remedy, blocks) | {
        "files": [*files[:MOST_NAMES]]
    }


def flags(findings: Iterable[Mapping[str, Any]]) -> list[str]:
    return [one["message"] for one in findings if one["code"] not in CONDITIONS]
