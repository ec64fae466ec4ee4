"""What the scans of a stored file found, and which of them count in the score."""

from collections.abc import Iterator
from dataclasses import replace

from privplat.core.data.stored.vectors import VectorContents
from privplat.core.engine.executor import Executor
from privplat.core.plan.evaluation import Evaluation, FilePart
from privplat.core.run.results import strongest
from privplat.scoring.findings import Finding, finding

_FALSE_ALARMS = 0.005
"""Of the search for an exposed minority, over all parts."""


def headline(planned: Evaluation, executor: Executor, tolerance: float) -> Evaluation:
    """What is to be recorded: the attacks, with the scans that found something. The others would only add noise.

    Failed encodings are left out of it, unless the score is higher with them.
    """

    def with_scans(one: Evaluation) -> Evaluation:
        scans = [part.attack for part, _ in _telling(one, executor, tolerance) if part.scored]
        return replace(one, attacks=[*one.attacks, *scans], kept=planned.kept)

    own = with_scans(planned)
    if planned.everyone is None:
        return own
    theirs = strongest(everyone := with_scans(planned.everyone), executor)
    higher = (theirs.low or 0) > tolerance and (theirs.score or 0) > (strongest(own, executor).score or 0)
    return everyone if higher else own


def findings(planned: Evaluation, executor: Executor, tolerance: float) -> Iterator[Finding]:
    if (file := planned.file) is None:
        return
    yield from file.findings
    if isinstance(file, VectorContents) and file.failures.any():
        included = file.failures[planned.victims.rows].any()
        which = "includes the failed rows" if included else "is that of the rows that did not fail"
        yield finding("failed-rows", f"the score {which}")
    if isinstance(file, VectorContents) and file.rounded and planned.chain.defenses:
        message = "the rest of the chain gets the vectors as float32, which drops bits of their integers"
        yield finding("not-audited", message, "Apply the remedy yourself, and audit its file")
    told = [pair for one in (planned.everyone, planned) if one for pair in _telling(one, executor, tolerance)]
    # Each part once: as it blocks, or else as it tells of the rows that did not fail.
    yield from {part.what: found for part, found in sorted(told, key=lambda pair: pair[1]["blocks"])}.values()


def scanned_leaks(planned: Evaluation, executor: Executor, tolerance: float) -> set[str]:
    """The parts that a scan has shown to bar `none-found`."""
    return {part.what for part, found in _telling(planned, executor, tolerance) if found["blocks"]}


def _telling(planned: Evaluation, executor: Executor, tolerance: float) -> Iterator[tuple[FilePart, Finding]]:
    done = [part for part in planned.parts if executor.done(part.attack.score)]
    for part in planned.parts:
        if executor.outcomes[part.attack.score.key].error:
            yield part, finding("check-failed", f"{part.what} could not be scanned")
    if not done:
        return
    scans = [executor.result(part.attack.score) for part in done]
    values = [scan.arrays["values"] for scan in scans]
    scorers = filter(None, [planned.scorer, planned.scorer.finer(values[0])])
    for part, scan, *estimates in zip(done, scans, *(one.together(values) for one in scorers), strict=True):
        best, exposure = max(estimates, key=lambda one: one.low), scan.meta["exposure"]
        if best.low > (tolerance if part.speculative else 0):
            score = (estimates[0] if estimates[0].low > 0 else best).value
            message = f"it can be told from {part.what}, with a score of {score:.3f}"
            yield part, _tells(part, message, blocks=best.high >= tolerance)
        elif exposure["chance"] * len(done) < _FALSE_ALARMS and not part.speculative:
            yield part, _tells(part, f"{exposure['found']} subjects are singled out by {part.what}", blocks=True)


def _tells(part: FilePart, message: str, blocks: bool) -> Finding:
    if part.remedy is None:
        return finding("low-bits-tell", message, blocks=blocks)
    return finding("part-tells", message, part.remedy, blocks)
