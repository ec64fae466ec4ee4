"""Writes a fitted defense: for privplat to use again, or as a program that needs only PyTorch or an ONNX runtime."""

from collections.abc import Sequence
from pathlib import Path

from privplat.core.config.registry import Registry
from privplat.core.config.study import Study
from privplat.core.engine.graph import Hardware, Watcher
from privplat.errors import InputError
from privplat.extras import require_extra
from privplat.protecting import files, programs, saved_defense


def export(study: Study, out: Path, watcher: Watcher) -> None:
    require_target(out, [saved_defense.SUFFIX, *programs.WRITERS])
    defense = saved_defense.obtain(
        study, Registry(study.plugins_dir), Hardware.chosen(study.device, study.precision), watcher
    )
    write(defense, out)


def require_target(out: Path, suffixes: Sequence[str]) -> None:
    if out.suffix.lower() not in suffixes:
        raise InputError(f"{out}: the name must end in {' or '.join(suffixes)}")
    if out.suffix.lower() == ".onnx":
        require_extra("onnx-export", f"writing {out}")
    files.require_new(out)


def write(defense: saved_defense.Fitted, out: Path) -> None:
    data = (
        programs.as_bytes(defense, out.suffix.lower()) if out.suffix.lower() in programs.WRITERS else defense.as_bytes()
    )
    try:
        files.write_new(out, data, 0o600)  # A model can give away the people whom it was trained on.
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror}") from None
