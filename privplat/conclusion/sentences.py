"""One result as a sentence. Nothing is ever called safe."""

from privplat import text
from privplat.errors import some
from privplat.scoring.scores import counts
from privplat.storage.queries import Row
from privplat.storage.results import SettingResults
from privplat.targets import KINDS

_RISING = {"rises-with-data": "the attacker's data", "rises-with-photos": "the photos of a person"}


def sentence(results: SettingResults, row: Row) -> str:
    target = row["target"]
    if row["score"] is None:
        return f"Nothing is known about {target}: no attack on it finished."
    deed, score = _everyday(results, row), f"Score {score_of(row)}{_undefended(results, row)}."
    if row["role"] == "keep":
        if row["low"] <= 0:
            return f"It is not shown to keep {target} useful. {score}"
        return f"It keeps {target}: an honest user {deed}. {score}"
    if row["verdict"] == "none-found":
        small = f" A smaller leak is there: an attacker {deed}. {score}" * (row["low"] > 0)
        return f"No leak of {target} above {row['tolerance']:g} was found (none-found): {row['reason']}.{small}"
    if row["verdict"] == "inconclusive":
        unsettled = f"Whether it leaks {target} is not settled (inconclusive): {text.bound(row)}."
        return f"{unsettled} The best attacker {deed}. {score}"
    if row["verdict"] is None:
        return f"On {target}, an attacker {deed}. {score} There is no verdict, since the roles overlap."
    more = ""
    if rising := [what for code, what in _RISING.items() if any(one["code"] == code for one in row["findings"])]:
        more += f" It still rises with {' and '.join(rising)}."
    if row["masked"]:
        more += f" With each face painted over, the photos still score {row['masked']['score']:.2f}."
    if (alone := row["kept_alone"]) and alone["low"] > row["tolerance"]:
        more += f" The true {some(alone['labels'], 2)} alone gives {alone['score']:.2f}."
    return f"It leaks {target}: an attacker {deed}. {score}{more}"


def score_of(row: Row) -> str:
    spread = "" if row.get("spread") is None else f" ± {row['spread']:.2f}"
    return f"{row['score']:.2f}{spread} ({row['low']:.2f} to {row['high']:.2f})"


def _undefended(results: SettingResults, row: Row) -> str:
    other = results.of_objective(row["objective"]).get(results.baseline(row["name"]) or "")
    return f", against {other['score']:.2f} undefended" if other and other["score"] is not None else ""


def _everyday(results: SettingResults, row: Row) -> str:
    """By the attacker who does best on the measure that people understand, if the strongest was measured so too."""
    kind, attacks = KINDS[row["kind"]], {one["attack"]: one for one in row["attackers"]}
    rates = {
        one["attack"]: one
        for one in (results.measured(row, kind.everyday_metric) if kind.everyday_metric else ())
        if one["value"] is not None and counts(attacks[one["attack"]]["knows"], row["role"])
    }
    best = max(rates.values(), key=lambda one: one["value"]) if row["attack"] in rates else None
    rate = (best["value"], best["floor"]) if best else None
    words = kind.in_words(row["target"], row["score"], row["gallery"] or len(row["classes"]), rate)
    model = attacks[best["attack"] if best else row["attack"]]["threat_model"]
    return f"with all of a person's releases {words}" if model and model["pseudonyms"] else words
