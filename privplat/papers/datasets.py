"""What a reproduction must know of its dataset before it runs."""

from typing import Any

from privplat.core.config.registry import Registry
from privplat.core.config.study import make_study
from privplat.core.data.listings import load_listing
from privplat.core.data.resolution import training_size


def describe(**options: Any) -> dict[str, Any]:
    """The kind of dataset that a study with these options reads, its default targets, and the size to train at."""
    study = make_study(None, options | {"defense": "none"})
    dataset, listing = load_listing(study, Registry(study.plugins_dir))
    size = study.size or training_size(listing)
    return {"kind": dataset.name, "keep": list(listing.keep), "pairs": len(listing.pairs), "size": size}
