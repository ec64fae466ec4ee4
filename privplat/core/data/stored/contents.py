"""What the files of any release hold about a study's images, beside the release itself."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from privplat.core.engine.keys import digest
from privplat.core.interface.sources import Array
from privplat.errors import some
from privplat.scoring.findings import Finding

MOST_SCANS = 50
"""More columns than this are scanned in groups."""


@dataclass(frozen=True)
class Contents:
    """Every array has a row for each of the study's images."""

    columns: Mapping[str, Array]
    """The features of the other columns or tags, by name."""
    names: Array | None
    """The features of the file names, unless they are not shared."""
    findings: list[Finding]

    @cached_property
    def extras(self) -> list[str]:
        """The digests of what is scored beside the release. Files that have lost one of these are another release."""
        return [digest(part) for part in self._scored() if part.size]

    def _scored(self) -> list[Array]:
        return list(self.columns.values())


def grouped(columns: Mapping[str, Array]) -> dict[str, Array]:
    groups = np.array_split(np.array(list(columns), object), min(len(columns), MOST_SCANS)) if columns else []
    return {some(list(group)): np.hstack([columns[name] for name in group]) for group in groups}
