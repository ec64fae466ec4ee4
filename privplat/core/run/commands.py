"""The command line that repeats one defense of a study."""

import shlex

from privplat.core.config.chain import Chain
from privplat.core.config.registry import Registry
from privplat.core.config.study import Study
from privplat.core.interface.plugin import Plugin


def command(study: Study, chain: Chain, registry: Registry) -> str | None:
    """None if the study holds Python objects that no name stands for."""
    given = [*chain.links, *study.attack, *study.metric, study.dataset]
    if any(isinstance(one, Plugin) and not registry.has(type(one)) for one in given):
        return None
    words, defaults = ["privplat", "run", "--defense", chain.label], Study.model_validate({}).as_json()
    if study.named:
        words.insert(2, study.named.name)
        defaults |= study.named.fixed | {"split": "final", "folds": 1 if study.split == "final" else defaults["folds"]}
    for name, value in study.as_json().items():
        if name not in ("defense", "store", "workers", "scheduler", "named") and value != defaults[name]:
            for item in value if isinstance(value, list) else [value]:
                words += [f"--{name.replace('_', '-')}", *([] if item is True else [str(item)])]
    return shlex.join(words)
