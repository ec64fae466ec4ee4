"""`privplat protect`: each photo gets a file and a status, or a status and no file."""

import hashlib
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from privplat.core.config.chain import Chain
from privplat.core.config.registry import Registry
from privplat.core.config.study import Study
from privplat.core.data.images import eight_bits, read_image
from privplat.core.engine import interrupts
from privplat.core.engine.graph import Hardware, Outcome
from privplat.core.engine.keys import file_digest
from privplat.core.interface.classes import Adversarial
from privplat.core.interface.context import Context, seeded, true_fp32
from privplat.errors import InputError, PrivplatError, describe, some
from privplat.progress import ProgressDisplay
from privplat.protecting import claims, exporting, files, frames, saved_defense
from privplat.protecting.pictures import Protector, Refused
from privplat.storage.store import Store

FORMATS = {"png": ".png", "jpeg": ".jpg", "jpg": ".jpg"}
QUALITY = 90


@dataclass
class Protection:
    """What one call did, as JSON values."""

    defense: str
    files: list[dict[str, Any]]
    checked: str
    evaluations: list[dict[str, Any]]
    """The stored summaries that `checked` quotes."""
    skipped: list[str]
    """The files in a folder that are not photos."""

    @property
    def exit_status(self) -> int:
        return int(any(file["output"] is None for file in self.files))


def protect(
    photos: Sequence[Path],
    out: Path,
    study: Study,
    watcher: ProgressDisplay,
    faces: bool | None = None,
    format: str = "png",
    quality: int | None = None,
    save: Path | None = None,
) -> Protection:
    if (suffix := FORMATS.get(format.lower())) is None:
        raise InputError(f"the format must be png or jpeg, not {format!r}")
    if quality is not None and (suffix == ".png" or not 1 <= quality <= 100):
        raise InputError("--quality runs from 1 to 100, and needs --format jpeg")
    sources, skipped = files.inputs(photos, out)
    if skipped:
        watcher.warn(f"{len(skipped)} files are in no format that is read, and get no output: {some(skipped)}")
    files.require_folder(out)
    if save is not None:
        exporting.require_target(save, [saved_defense.SUFFIX])
    hardware, registry = Hardware.chosen(study.device, study.precision), Registry(study.plugins_dir)
    for problem in registry.problems:
        watcher.warn(problem)
    defense = saved_defense.obtain(study, registry, hardware, watcher, _vet)
    if faces is None and any(one.cover() for one in defense.chain.defenses):
        faces = True
    defense = defense if faces is None else replace(defense, origin=replace(defense.origin, faces=faces))
    # Real noise must not follow from a seed that anyone could guess.
    context = Context(secrets.randbits(32), hardware.device, hardware.precision, watcher.advanced)
    with seeded(context.seed, hardware.device), true_fp32():
        protector = _protector(defense, context, None if suffix == ".png" else quality or QUALITY)
        if save is not None:
            exporting.write(defense, save)
        hidden = [target.name for target in defense.origin.hide] or study.hide
        evaluations = claims.stored(defense.label, hidden, protector.working_size, study.store)
        ledger = Store(study.store, create=True) if protector.adversarial else None
        watcher.planned(len(sources), anew=True)
        statuses = [_one(protector, source, out, suffix, ledger, watcher) for source in sources]
    line = claims.line(protector, defense.origin.hide, evaluations)
    return Protection(defense.label, statuses, line, evaluations, list(map(str, skipped)))


def _vet(chain: Chain) -> None:
    if len(chain.links) > 1 and any(isinstance(one, Adversarial) for one in chain.links):
        raise InputError(f"{chain.label}: a defense that is verified on the saved file cannot be in a chain")


def _protector(defense: saved_defense.Fitted, context: Context, quality: int | None) -> Protector:
    if defense.origin.width:
        raise InputError(f"{defense.label} takes vectors, not photos. `privplat apply` runs it on a file of them")
    size = defense.origin.size
    protector = Protector(defense.live(context), size, defense.origin.faces, quality)
    if protector.adversarial is None:
        try:
            probe, _ = protector.chain.release(defense.trial_inputs(1).to(context.device))
        except Exception as error:
            raise PrivplatError(f"{defense.label}: {describe(error)}") from error
        if probe.ndim == 2:
            raise InputError(f"{defense.label} releases vectors, not pictures. `privplat apply` runs it on a folder")
    return protector


def _one(
    protector: Protector, source: Path, out: Path, suffix: str, ledger: Store | None, watcher: ProgressDisplay
) -> dict[str, Any]:
    watcher.started(str(source))
    result: dict[str, Any] = {"input": str(source), "output": None, "status": "error", "faces": None, "message": None}
    try:
        frames.require_one(source)
        pixels = eight_bits(read_image(source, blank_hidden=True))
        if ledger and ledger.has_output(file_digest(source)):
            raise InputError("it is an earlier output, and protecting it again would change its answers back")
        with interrupts.unswallowed():
            data, result["faces"] = protector(pixels)
        if ledger:
            ledger.add_output(hashlib.sha256(data).hexdigest())
        result["output"] = str(files.write_beside_others(out, source.stem, suffix, data))
        result["status"] = "verified" if protector.adversarial else "applied"
    except Refused as refusal:
        result |= {"status": refusal.status, "faces": refusal.faces, "message": str(refusal)}
    except Exception as error:
        result["message"] = describe(error)
    watcher.finished(str(source), Outcome("computed"))
    return result
