"""`privplat protect`: each photo gets a file and a status, or a status and no file."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from privplat.core import fitted
from privplat.core.context import Context, seeded, true_fp32
from privplat.core.graph import Hardware, Outcome
from privplat.core.images import eight_bits, read_image
from privplat.core.interfaces import Adversarial
from privplat.core.registry import Registry
from privplat.core.study import Study
from privplat.errors import InputError, PrivplatError, describe
from privplat.progress import ProgressDisplay
from privplat.protecting import claims, exporting, files
from privplat.protecting.pictures import Protector, Refused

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
    sources = files.inputs(photos, out)
    files.require_folder(out)
    if save is not None:
        exporting.require_target(save, [fitted.SUFFIX])
    hardware, registry = Hardware.chosen(study.device, study.precision), Registry(study.plugins_dir)
    for problem in registry.problems:
        watcher.warn(problem)
    defense = fitted.obtain(study, registry, hardware, watcher)
    # Real noise must not follow from a seed that anyone could guess.
    context = Context(secrets.randbits(32), hardware.device, hardware.precision, watcher.advanced)
    with seeded(context.seed, hardware.device), true_fp32():
        protector = _protector(defense, context, study, faces, None if suffix == ".png" else quality or QUALITY)
        if save is not None:
            exporting.write(defense, save, context)
        hidden = [target.name for target in defense.origin.hide] if defense.origin else study.hide
        evaluations = claims.stored(defense.label, hidden, study.store)
        watcher.planned(len(sources), anew=True)
        statuses = [_one(protector, source, out, suffix, watcher) for source in sources]
    return Protection(defense.label, statuses, claims.line(protector, evaluations), evaluations)


def _protector(
    defense: fitted.Fitted, context: Context, study: Study, faces: bool | None, quality: int | None
) -> Protector:
    origin, chain = defense.origin, [stage.defense for stage in defense.stages]
    if len(chain) > 1 and any(isinstance(one, Adversarial) for one in chain):
        raise InputError(f"{defense.label}: a defense that is verified on the saved file cannot be part of a chain")
    if origin and study.size not in (None, origin.size):
        raise InputError(f"{defense.label} was fitted at {origin.size} px: leave out --size")
    size = origin.size if origin else study.size
    protector = Protector(
        defense.live(context), size, bool(origin and origin.faces) if faces is None else faces, quality
    )
    if protector.adversarial is None:
        try:
            probe, _ = protector.live.release(torch.rand(1, 3, size or 64, size or 64, device=context.device))
        except Exception as error:
            raise PrivplatError(f"{defense.label}: {describe(error)}") from error
        if probe.ndim == 2:
            raise InputError(f"{defense.label} releases vectors, not pictures. `privplat export` hands it to a service")
    return protector


def _one(protector: Protector, source: Path, out: Path, suffix: str, watcher: ProgressDisplay) -> dict[str, Any]:
    watcher.started(str(source))
    result: dict[str, Any] = {"input": str(source), "output": None, "status": "error", "faces": None, "message": None}
    try:
        data, result["faces"] = protector(eight_bits(read_image(source, blank_hidden=True)))
        result["output"] = str(files.write_beside_others(out, source.stem, suffix, data))
        result["status"] = "verified" if protector.adversarial else "applied"
    except Refused as refusal:
        result |= {"status": refusal.status, "faces": refusal.faces, "message": str(refusal)}
    except Exception as error:
        result["message"] = describe(error)
    watcher.finished(str(source), Outcome("computed"))
    return result
