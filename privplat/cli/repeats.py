"""Refuses a second value for an option that takes one. The parser would silently keep the last."""

from collections.abc import Iterator
from typing import Any

import typer
from typer.core import TyperGroup, TyperOption


class Verbs(TyperGroup):
    """It checks the whole line, so the rule holds for every verb, and across a verb and its sub-verb."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        seen = set()
        for option in _options_given(self, list(args)):
            switch = option.is_flag and not option.secondary_opts
            if (name := " or ".join(option.opts + option.secondary_opts)) in seen and not (option.multiple or switch):
                ctx.fail(f"{name} is given more than once, but takes one value")
            seen.add(name)
        return super().parse_args(ctx, args)


def _options_given(command: Any, words: list[str]) -> Iterator[TyperOption]:
    """Each as often as it occurs. Other mistakes are left for the real parsing to report."""
    context = typer.Context(command, resilient_parsing=True)
    _, rest, order = command.make_parser(context).parse_args(words)
    yield from (parameter for parameter in order if isinstance(parameter, TyperOption))
    if isinstance(command, TyperGroup) and rest and (verb := command.get_command(context, rest[0])):
        yield from _options_given(verb, rest[1:])
