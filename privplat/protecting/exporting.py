"""Writes a fitted defense as a file: for privplat to use again, or as a program that needs only PyTorch."""

import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from privplat.core.config.registry import Registry
from privplat.core.config.study import Study
from privplat.core.engine.graph import Hardware, Watcher
from privplat.core.interface.context import Context
from privplat.core.interface.data import Release
from privplat.core.steps.defense import LoadedChain
from privplat.errors import InputError, describe
from privplat.protecting import files, saved_defense
from privplat.protecting.randomness import source_of_noise

PROGRAM = ".pt2"


def export(study: Study, out: Path, watcher: Watcher) -> None:
    require_target(out, [saved_defense.SUFFIX, PROGRAM])
    defense = saved_defense.obtain(
        study, Registry(study.plugins_dir), Hardware.chosen(study.device, study.precision), watcher
    )
    write(defense, out, Context())


def require_target(out: Path, suffixes: Sequence[str]) -> None:
    if out.suffix.lower() not in suffixes:
        raise InputError(f"{out}: the name must end in {' or '.join(suffixes)}")
    files.require_new(out)


def write(defense: saved_defense.Fitted, out: Path, context: Context) -> None:
    data = _program(defense, context) if out.suffix.lower() == PROGRAM else defense.as_bytes()
    try:
        files.write_new(out, data, 0o600)  # A model can give away the people whom it was trained on.
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror}") from None


def _program(defense: saved_defense.Fitted, context: Context) -> bytes:
    """Only what the release needs goes in: an autoencoder's decoder, which would undo it, stays behind."""
    if (size := defense.origin.size) is None:
        raise InputError("a program takes one size of image: give --size")
    chain, images = defense.live(context), torch.rand(5, 3, size, size, generator=torch.Generator().manual_seed(0))
    expected = chain.release(images)[0]
    if expected.ndim != 2:
        raise InputError(f"{defense.label} releases images. Save it as {saved_defense.SUFFIX}, for `privplat protect`")
    source = source_of_noise(chain, images)
    # Noise that is drawn once, when it loads or first releases, shows only in another instance.
    if source or not torch.equal(expected, defense.live(replace(context, seed=context.seed ^ 1)).release(images)[0]):
        how = f"it draws from {source}" if source else "two loads of it release differently"
        raise InputError(
            f"{defense.label} is random ({how}), and a program would repeat one draw. Save it as {saved_defense.SUFFIX}"
        )

    class Program(nn.Module):
        def forward(self, images: Tensor) -> Tensor:
            return _traceable_release(chain, images)

    try:
        with torch.no_grad():
            program = torch.export.export(Program(), (images[:2],), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
        torch.export.save(program, file := io.BytesIO())
        file.seek(0)
        reached = torch.export.load(file).module()(images)
    except Exception as error:
        raise InputError(
            f"{defense.label} cannot be traced by torch.export: {describe(error).splitlines()[0]}"
        ) from None
    if reached.shape != expected.shape or not torch.allclose(
        reached, expected, rtol=0, atol=1e-3 * expected.abs().max().item()
    ):
        raise InputError(f"the exported program of {defense.label} gives other vectors than the defense does")
    return file.getvalue()


def _traceable_release(chain: LoadedChain, values: Tensor) -> Tensor:
    """`LoadedChain.release` in tensors alone. A defense's public encoder may be something else."""
    for defense, models in zip(chain.defenses, chain.features, strict=True):
        features = {name: model.apply(values.clone()).float() for name, model in models.items()}
        if isinstance(released := defense.release(values.clone(), **features), Release):
            raise InputError(f"{defense.label} can fail on an image, and a program could not say so")
        values = released.float() if released.ndim == 2 else (released.float().clamp(0, 1) * 255).round() / 255
    return values
