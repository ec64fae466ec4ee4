import io
from pathlib import Path

import pytest
import torch

from privplat import InputError
from privplat.plugins.models.exported import Exported


def test_a_program_at_the_end_of_a_saved_defense_is_not_loaded():
    """Zip readers skip what comes first, so a saved defense could otherwise hold a program and name itself."""
    torch.export.save(torch.export.export(torch.nn.Flatten(), (torch.rand(2, 3, 16, 16),)), program := io.BytesIO())
    Path("plain.pt2").write_bytes(program.getvalue())
    Path("saved.safetensors").write_bytes(b"\2\0\0\0\0\0\0\0{}" + program.getvalue())
    assert list(Exported(file="plain.pt2").takes.sides) == [16]
    with pytest.raises(InputError, match="is not a program"):
        _ = Exported(file="saved.safetensors").takes
