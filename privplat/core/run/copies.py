"""What the files of anonymised copies give away without any attack."""

from collections.abc import Iterator

from privplat.core.data.cohort import Cohort
from privplat.core.data.stored.copies import NAMES, CopyContents
from privplat.core.engine.executor import Executor
from privplat.core.plan.evaluation import Evaluation
from privplat.core.plan.stored import RENAME, STRIP
from privplat.core.run.stored import scanned_leaks
from privplat.scoring.findings import Finding, finding, naming


def findings(planned: Evaluation, cohort: Cohort, executor: Executor, tolerance: float) -> Iterator[Finding]:
    if not isinstance(file := planned.file, CopyContents) or planned.role != "hide":
        return
    if not (listed := executor.meta(planned.comparison)):
        yield finding("check-failed", "the copies could not be compared with the originals")
    names = {remark: [file.files[row] for row in rows] for remark, rows in listed.items()}
    if names.get("unchanged") and not planned.chain.defenses:
        yield naming("copies-unchanged", "copies look just like their originals", names["unchanged"])
    if names.get("original"):
        yield naming("preview-shows-original", "copies hold a thumbnail of the original", names["original"])
    if names.get("other"):
        yield naming("not-audited", "copies hold another picture, which is not audited", names["other"], STRIP)
    if names.get("covered"):
        what = "copies keep a picture under their transparent parts, and are attacked with it"
        yield naming("under-transparency", what, names["covered"], shown=3)
    known = scanned_leaks(planned, executor, tolerance)
    for part, files in file.spelling_out(cohort.in_words(planned.victims.target)):
        if part not in known:
            yield naming(
                "part-tells", f"copies spell it out in {part}", files, RENAME if part == NAMES else STRIP, shown=3
            )


def laid_open(planned: Evaluation, executor: Executor) -> list[int]:
    """The dataset's rows whose copy is, or holds, the original."""
    listed = executor.meta(planned.comparison)
    rows = {*listed.get("original", ()), *(() if planned.chain.defenses else listed.get("unchanged", ()))}
    return sorted(row for row in rows if isinstance(planned.file, CopyContents) and row < planned.file.count)
