"""The command line that repeats one defense of a study."""

from privplat.core.config.chain import Chain
from privplat.core.config.command_line import typed
from privplat.core.config.registry import Registry
from privplat.core.config.study import Study
from privplat.core.interface.in_memory import InMemory
from privplat.core.interface.plugin import Plugin


def command(study: Study, chain: Chain, registry: Registry) -> str | None:
    """None if the study holds Python objects that no name stands for."""
    plugins = [one for one in (*chain.links, *study.attack, *study.metric, study.dataset) if isinstance(one, Plugin)]
    values = [study.dataset, study.images, *(value for one in plugins for value in one.parameters.values())]
    if not all(registry.has(type(one)) for one in plugins) or any(isinstance(one, InMemory) for one in values):
        return None
    options = {name: value for name, value in study.chosen().items() if name not in ("store", "workers", "scheduler")}
    options.pop("defense", None)
    return f"privplat run {f'{study.named.name} ' if study.named else ''}{typed({'defense': chain.label} | options)}"
