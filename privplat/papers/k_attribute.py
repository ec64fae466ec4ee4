"""The experiments of "Anonymizing k-Facial Attributes via Adversarial Perturbations" (Chhabra et al. 2018, Table 2)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from privplat import api
from privplat.errors import InputError
from privplat.papers import k_attribute_tables as tables
from privplat.papers.datasets import describe
from privplat.papers.published import K_ATTRIBUTE_CONFUSIONS
from privplat.papers.sections import Reproduction, Section

THREE = ("Male", "Smiling", "Attractive")
UNDEFENDED_ATTACKS = (tables.OWN_MODEL, "attribute:naive", "as-is")
FURTHER_ATTACKS = ("attribute:recalibrated", "attribute:informed")
MATCHERS = ("matcher:facenet", "matcher:trained")


@dataclass(frozen=True)
class Experiment:
    hide: tuple[str, ...]
    keep: tuple[str, ...] = ()
    confusion: str | None = None
    """What the paper calls its table of this experiment. Likewise its figures."""
    histograms: str | None = None
    curves: str | None = None


EXPERIMENTS = {
    "celeba": [
        Experiment(THREE, confusion="Table 3"),
        Experiment(THREE, ("Heavy_Makeup", "High_Cheekbones"), histograms="Fig. 5"),
        Experiment(("Male",), histograms="Fig. 6"),
    ],
    "muct": [Experiment(("gender",), ("identity",), confusion="Table 4", curves="Fig. 8")],
    "lfw": [Experiment(("gender",), ("identity",), curves="Fig. 9")],
}


def reproduce(*, matcher: Sequence[str] = MATCHERS, epochs: int | None = None, **options: Any) -> Reproduction:
    """Run the dataset's part of the paper. `options` are those of `privplat.run`."""
    dataset = describe(**options)
    if dataset["kind"] not in EXPERIMENTS:
        raise InputError("the paper's experiments are on CelebA, MUCT and LFW: give the folder of one as --dataset")
    study: dict[str, Any] = {"folds": 1, "split": "pairs" if dataset["pairs"] else "roles"} | options
    study["size"] = dataset["size"]
    items = [] if epochs is None else [f"epochs={epochs}"]
    reproduction = Reproduction()
    for experiment in EXPERIMENTS[dataset["kind"]]:
        # Kept pixels give the SSIM between a release and its original.
        study |= {"hide": experiment.hide, "keep": [*experiment.keep, "pixels"]}
        attacks = [*UNDEFENDED_ATTACKS, *(matcher if "identity" in experiment.keep else ())]
        before = api.evaluate(defense="k-attribute:" + ",".join(["off", *items]), attack=attacks, **study)
        after = api.evaluate(defense="k-attribute:" + ",".join(items), attack=[*attacks, *FURTHER_ATTACKS], **study)
        runs = tables.BeforeAndAfter(reproduction.add(before), reproduction.add(after), study.get("store"))
        if not reproduction.failures:
            reproduction.sections += _sections(experiment, runs, dataset["kind"])
    if reproduction.failures:
        reproduction.sections = []
    return reproduction


def _sections(experiment: Experiment, runs: tables.BeforeAndAfter, dataset: str) -> list[Section]:
    labels = [name for name in experiment.hide + experiment.keep if name != "identity"]
    sections = [tables.outcome(runs, experiment.hide, experiment.keep)]
    if experiment.confusion:
        sections.append(tables.confusion(runs, experiment.confusion, K_ATTRIBUTE_CONFUSIONS[dataset]))
    if experiment.histograms:
        sections.append(tables.histograms(runs, experiment.histograms, labels))
    if experiment.curves:
        sections.append(tables.matching(runs, experiment.curves))
    return [*sections, tables.attackers(runs, labels)]
