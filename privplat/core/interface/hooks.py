"""The hooks. They only register classes: behaviour lives in the classes."""

import pluggy

hookspec = pluggy.HookspecMarker("privplat")
hookimpl = pluggy.HookimplMarker("privplat")


@hookspec
def privplat_defenses() -> list[type] | None:
    """Return subclasses of `privplat.Defense`."""


@hookspec
def privplat_attacks() -> list[type] | None:
    """Return subclasses of `privplat.Attack`."""


@hookspec
def privplat_metrics() -> list[type] | None:
    """Return subclasses of `privplat.Metric`."""


@hookspec
def privplat_datasets() -> list[type] | None:
    """Return subclasses of `privplat.Dataset`."""


@hookspec
def privplat_models() -> list[type] | None:
    """Return subclasses of `privplat.Model`."""
