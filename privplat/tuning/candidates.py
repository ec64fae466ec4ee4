"""What `tune` searches: the part that the user brings, and the defenses that may follow it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from privplat.core.config import spec
from privplat.core.config.chain import Chain
from privplat.core.config.registry import Registry
from privplat.core.config.study import Study
from privplat.core.data.cohort import Cohort
from privplat.core.interface.classes import Defense, Stored
from privplat.core.interface.data import Rows
from privplat.core.interface.plugin import Plugin, parameter_model, spec_of
from privplat.core.plan.builder import stage_of
from privplat.core.plan.selection import Selection
from privplat.errors import InputError

Ranges = dict[tuple[int, str], tuple[float, float]]
"""By the place of a defense in its chain, and the parameter's name."""


@dataclass(frozen=True)
class Candidate:
    defenses: tuple[Defense, ...]
    fixed: tuple[frozenset[str], ...]
    """For each, the parameters that the user gave."""

    @property
    def label(self) -> str:
        return Chain(self.defenses).label

    def ranges(self, given: Rows) -> Ranges:
        """Every link is told the chain's input, which is all that is known before any is fitted."""
        return {
            (place, name): ends
            for place, (defense, fixed) in enumerate(zip(self.defenses, self.fixed, strict=True))
            for name, ends in defense.strengths(given).items()
            if name not in fixed
        }

    def at(self, values: Mapping[tuple[int, str], float]) -> tuple[Defense, ...]:
        """With two digits, so that labels are short and near repeats come from the cache."""

        def changed(place: int, defense: Defense) -> Defense:
            fields = parameter_model(type(defense)).model_fields
            own = {name: float(f"{value:.2g}") for (link, name), value in values.items() if link == place}
            own = {name: round(value) if fields[name].annotation is int else value for name, value in own.items()}
            return type(defense)(**defense.parameters | own)

        return tuple(changed(*one) for one in enumerate(self.defenses))


def read(study: Study, registry: Registry) -> tuple[tuple[Plugin, ...], list[Candidate]]:
    """The stored release or encoder that a --defense starts with, and the candidates that are named to follow it."""
    starts, named = {}, []
    for choice in study.defense:
        typed = spec.links_of(choice)
        if not all(isinstance(link, str | Plugin) for link in typed):
            raise InputError("a Python callable cannot be saved. Give its vectors, or export it with torch.export")
        for chain in Selection(study.model_copy(update={"defense": [choice]}), registry).chains:
            count = next((n for n, link in enumerate(chain.links) if not _is_brought(link)), len(chain.links))
            if count:
                starts[Chain.of(chain.links[:count]).label] = tuple(map(_as_applied, chain.links[:count]))
            rest = Chain.of(chain.links[count:]).defenses if count < len(chain.links) else ()
            if any(one.name != "none" for one in rest):
                named.append(Candidate(rest, tuple(_given(link, registry) for link in typed[count:])))
    if len(starts) > 1:
        raise InputError("tune takes one encoder or stored release, and is given " + " and ".join(starts))
    return next(iter(starts.values()), ()), named


def usual(registry: Registry, given: Rows, cohort: Cohort) -> Iterator[Candidate]:
    """The defenses that offer themselves for this kind of data, and can work with these targets."""
    for defense in registry.defaults("defense"):
        if isinstance(defense, Defense) and given.kind in defense.remedies:
            with suppress(InputError):
                stage_of(defense, cohort.hide, cohort.keep, registry)
                yield Candidate((defense,), (frozenset(),))


def require_fitting(named: Sequence[Candidate], registry: Registry, given: Rows, cohort: Cohort) -> None:
    for candidate in named:
        if given.kind not in (first := candidate.defenses[0]).accepts:
            raise InputError(f"{first.label} takes {' or '.join(first.accepts)}, but would be given {given.kind}")
        for defense in candidate.defenses:
            try:
                stage_of(defense, cohort.hide, cohort.keep, registry)
            except InputError as error:
                raise InputError(f"{defense.label}: {error}") from None


def _is_brought(link: Plugin) -> bool:
    return isinstance(link, Stored) or getattr(link, "trained_elsewhere", False)


def _as_applied(link: Plugin) -> Plugin:
    """`apply` writes none of a file's other columns, so they are no part of what is audited."""
    own: dict[str, Any] = {"columns": "private"} if isinstance(link, Stored) and "columns" in link.parameters else {}
    return type(link)(**link.parameters | own)


def _given(link: str | Plugin, registry: Registry) -> frozenset[str]:
    return frozenset(spec_of(link)["settings"] if isinstance(link, Plugin) else registry.resolve("defense", link)[0][1])
