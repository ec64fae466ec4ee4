"""Which files from the Hugging Face Hub a step used. Its cache entry lists them, and holds while they are unchanged.

They cannot enter the key: which they are shows only as the step runs, and it may be the one that downloads them.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import huggingface_hub
from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.utils.weak import WeakIdKeyDictionary

from privplat.core.engine.keys import digest

_networks = WeakIdKeyDictionary()
_records: dict[int, dict[str, str]] = {}


def checksum(name: str) -> str:
    """Of this machine's copy of `owner/repository[@revision]:file`, or empty if it has none. Nothing is downloaded."""
    source, _, file = name.partition(":")
    repository, _, revision = source.partition("@")
    path = huggingface_hub.try_to_load_from_cache(repository, file, revision=revision or None)
    return digest(Path(path)) if isinstance(path, str) else ""


def loaded(network: nn.Module, name: str) -> None:
    _networks[network] = {name: checksum(name)}
    _note(network)


def _note(network: nn.Module, inputs: object = None) -> None:
    for used in list(_records.values()):
        used.update(_networks.get(network, {}))


@contextmanager
def recorded(used: dict[str, str]) -> Iterator[None]:
    """Fills `used` with the files that are loaded, and those of any network that is kept from before and runs."""
    _records[id(used)] = used
    try:
        with register_module_forward_pre_hook(_note) if _networks else nullcontext():
            yield
    finally:
        del _records[id(used)]
