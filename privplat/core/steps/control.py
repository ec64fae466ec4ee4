"""The step that writes the truth into a release, as a control where there are no undefended images to be one."""

import numpy as np

from privplat.core.engine.versions import versioned
from privplat.core.interface import memory
from privplat.core.interface.context import Context
from privplat.core.interface.sources import Array
from privplat.storage.artifacts import Artifact

CLASS_SHIFT = 4
"""The length of each class's shift, in standard deviations. A subject's is one deviation in every coordinate."""
LEVELS = 16


@versioned("plant", 1)
def plant(context: Context, truth: Array, of_subjects: bool, released: Artifact) -> Artifact:
    """Shift each row by a random vector that its class, or its subject, shares. `truth` covers every dataset row."""
    rows, values = released.arrays["rows"], released.arrays["values"]
    names, index = np.unique(truth[rows], return_inverse=True)
    generator = np.random.default_rng(context.seed)
    if values.ndim == 4:
        planted, codes = memory.blank(values.shape, np.uint8), memory.blank((len(names), *values.shape[1:]), np.float32)
        generator.standard_normal(dtype=np.float32, out=codes)
        for row, code in enumerate(index):
            planted[row] = (values[row] + LEVELS * codes[code]).clip(0, 255)
    else:
        codes = generator.standard_normal((len(names), values.shape[1]), np.float32)
        if not of_subjects:
            codes *= CLASS_SHIFT / np.linalg.norm(codes, axis=1, keepdims=True)
        spread = values.std(axis=0)
        planted = values + np.where(spread > 0, spread, 1) * codes[index]
    return Artifact({"rows": rows, "values": planted, "ok": released.arrays["ok"]})
