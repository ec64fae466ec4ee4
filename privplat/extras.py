"""The optional parts of an install. What needs one says which, before it does any work."""

from importlib.util import find_spec

from privplat.errors import InputError

MODULES = {
    "cluster": ("distributed", "cryptography"),
    "dicom": ("pydicom", "imagecodecs"),
    "high-depth": ("imagecodecs",),
    "onnx-export": ("onnxscript",),
}


def require_extra(name: str, what: str) -> None:
    if not all(map(find_spec, MODULES[name])):
        raise InputError(f'{what} needs the extra "{name}". In privplat\'s folder, run: pip install ".[{name}]"')
