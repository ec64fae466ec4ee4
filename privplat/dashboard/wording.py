"""The flags and the threat model, in words."""

from privplat import text
from privplat.scoring.findings import CONDITIONS, Finding, finding
from privplat.storage.queries import Row

_PARTIAL = finding("partial-suite", "only a part of the attack suite ran, so it may leak more")


def partial(row: Row) -> bool:
    return row["role"] == "hide" and bool(row["missing"])


def coverage(row: Row) -> str:
    return text.HANDICAPPED if row["handicap"] else "part of the suite" * partial(row)


def flags(row: Row) -> list[Finding]:
    """Its findings, less those that the verdict's reason gives. A partial suite is flagged whatever the verdict."""
    return [one for one in row["findings"] if one["code"] not in CONDITIONS] + [_PARTIAL] * partial(row)


def flag_count(*rows: Row) -> str:
    count = len({flag["message"] for row in rows for flag in flags(row)})
    return f"{count} flag{'s' * (count > 1)}" if count else ""


def threat_model(setting: Row) -> list[str]:
    roles = (
        "The defender, the attacker and the victims have no subject in common."
        if not setting["split"].startswith("cv-")
        else "The roles overlap, as in a paper's cross-validation, so there are no verdicts."
    )
    return [
        f"The attacker has other images with their labels, and the releases of those. {roles}",
        "Unless the release was made elsewhere, it can run the defense on images of its choice and read the models "
        "that the defense makes public. It can tell which releases are of one person. "
        "Of the victims it has the releases, and other photos of them to link those to.",
        "A naive attacker learned on undefended data, and an informed one on the defense's output. The own model is "
        "the one that a defense was tuned against.",
        "A score is the strongest attacker's, from 0 (guessing with no release) to 1 (perfect), with a 95% interval "
        "that resamples subjects. It is a lower bound: an attacker with more data or a better method may get more.",
    ]
