"""The face paper's tables and figures, from a run before the perturbation and a run after it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from privplat import api, text
from privplat.core.interface.sources import Array
from privplat.core.run.runner import Report
from privplat.papers.sections import Section
from privplat.targets.pairs import Pairs

OWN_MODEL = "attribute:own-model"
RANKS = (1, 2, 5, 10)
FALSE_ACCEPT_RATES = (0.001, 0.01, 0.1)
BINS = np.linspace(0, 1, 11)

Row = Mapping[str, Any]


@dataclass(frozen=True)
class BeforeAndAfter:
    before: Report
    after: Report
    store: Path | None

    def own_model(self, target: str) -> tuple[list[str], Array, Array, Array]:
        """The classes, and for each victim the true one and the classifier's scores before and after."""
        frames = [
            api.per_image(_result(run, target, OWN_MODEL, "histogram"), self.store) for run in (self.before, self.after)
        ]
        before, after = (frame.filter(like="value_").to_numpy() for frame in frames)
        classes = _result(self.before, target, OWN_MODEL, "confusion")["table"]["classes"]
        return classes, before[:, 0].astype(int), before[:, 1:], after[:, 1:]


def outcome(runs: BeforeAndAfter, hide: Sequence[str], keep: Sequence[str]) -> Section:
    setting = _summary(runs.after, "pixels")
    ssim = _result(runs.after, "pixels", "as-is", "ssim")
    victims = len(api.per_image(ssim, runs.store))
    succeeded = victims - setting["failed_images"]
    row = [str(victims), f"{succeeded} ({succeeded / victims:.1%})", _interval(ssim, "value", 4)]
    title = f"Hiding {', '.join(hide)}" + (f" and keeping {', '.join(keep)}" if keep else "")
    notes = ["On {dataset} at {size} px. Success is the own model's, in fp32 on the 8-bit image.".format(**setting)]
    return Section(title, ["victims", "succeeded", "SSIM (95%)"], [row], notes + setting["notes"])


def confusion(runs: BeforeAndAfter, title: str, published: Mapping[str, Any]) -> Section:
    rows, left_out = [], []
    for target, (order, *theirs) in published.items():
        classes, truth, before, after = runs.own_model(target)
        correct = before.argmax(1) == truth
        left_out.append(f"{(~correct).sum()} of {len(truth)} for {target}")
        for line, name in enumerate(order):
            members = truth == classes.index(name)
            cells = []
            for scores, chosen, matrix in zip((before, after), (members, members & correct), theirs, strict=True):
                right = (scores[chosen].argmax(1) == truth[chosen]).sum()
                cells += [_share(right, chosen.sum()), f"{matrix[line][line] / sum(matrix[line]):.2%}"]
            rows.append([target, name, *cells])
    header = ["attribute", "true class", "before, ours", "published", "after, ours", "published"]
    notes = ["The share of each class that the own model answers correctly. The rest goes to the other class."]
    return Section(title, header, rows, [*notes, _filter_note(left_out)])


def histograms(runs: BeforeAndAfter, title: str, targets: Sequence[str]) -> Section:
    rows, left_out = [], []
    for target in targets:
        _, truth, before, after = runs.own_model(target)
        correct = np.flatnonzero(before.argmax(1) == truth)
        left_out.append(f"{len(truth) - len(correct)} of {len(truth)} for {target}")
        for name, when, scores in ((target, "before", before), ("", "after", after)):
            rows.append([name, when, *map(str, np.histogram(scores[correct, truth[correct]], BINS)[0])])
    notes = [
        "Images by the own model's score for their true class. The paper plots these with no figures: hidden",
        "attributes move below 0.5, and kept ones stay above it.",
        _filter_note(left_out),
    ]
    return Section(title, ["attribute", "", *(f"<{edge:.1f}" for edge in BINS[1:])], rows, notes)


def matching(runs: BeforeAndAfter, title: str) -> Section:
    identity = _summary(runs.after, "identity")
    rows = []
    for attack, spec in ((one["attack"], one["spec"]) for one in identity["attackers"]):
        # A path would crowd out the figures.
        settings = {key: value for key, value in spec["settings"].items() if Path(str(value)).name == str(value)}
        short = text.label_of(spec | {"settings": settings})
        for name, when, run in ((short, "before", runs.before), ("", "after", runs.after)):
            if identity["gallery"]:
                rates = _result(run, "identity", attack, "cmc")["table"]["rate"]
                points = [f"{rates[min(rank, len(rates)) - 1]:.1%}" for rank in RANKS]
            else:
                roc = _result(run, "identity", attack, "roc")["table"]
                impostors = sum(_result(run, "identity", attack, "histogram")["table"]["groups"]["impostor"])
                points = [
                    f"{np.interp(far, roc['far'], roc['tar']):.1%}" if Pairs.enough(impostors, far) else "too few pairs"
                    for far in FALSE_ACCEPT_RATES
                ]
            auc = _interval(_result(run, "identity", attack, "auc"), "value", 4)
            rows.append([name, when, *points, auc])
    if identity["gallery"]:
        columns, what = [f"rank {rank}" for rank in RANKS], f"CMC, in a gallery of {identity['gallery']} people"
    else:
        columns, what = [f"TAR at {rate:.1%}" for rate in FALSE_ACCEPT_RATES], "ROC, on the dataset's own pairs"
    absent = [one["message"] for one in identity["findings"] if one["code"] == "attack-lacked-input"]
    note = "The paper plots its curves with no figures, and finds little change. Nothing is filtered here."
    return Section(f"{title}: {what}", ["matcher", "", *columns, "AUC (95%)"], rows, [note, *absent])


def attackers(runs: BeforeAndAfter, targets: Sequence[str]) -> Section:
    def accuracy(run: Report, target: str) -> dict[str, str]:
        rows = [row for row in run.results if (row["target"], row["metric"]) == (target, "balanced-accuracy")]
        return {row["spec"]["variant"] or row["attack"]: f"{row['value']:.1%}" for row in rows}

    names = list(accuracy(runs.after, targets[0]))
    rows, notes = [], ["Balanced accuracy on all victims: verdicts never filter. Chance is 50%."]
    for target in targets:
        before, after = accuracy(runs.before, target), accuracy(runs.after, target)
        cells = [f"{before[name]} > {after[name]}" if name in before else after[name] for name in names]
        summary = _summary(runs.after, target)
        rows.append([target, *cells, _interval(summary, "score", 2), summary["verdict"] or "kept"])
        notes += [f"! {target}: {flag}" for flag in summary["flags"]]
    return Section("Other attackers, before > after", ["attribute", *names, "score (95%)", "verdict"], rows, notes)


def _filter_note(left_out: Sequence[str]) -> str:
    return f"As in the paper, only correctly classified faces are followed. That leaves out {', '.join(left_out)}."


def _result(run: Report, target: str, attack: str, metric: str) -> Row:
    return next(row for row in run.results if (row["target"], row["attack"], row["metric"]) == (target, attack, metric))


def _summary(run: Report, target: str) -> Row:
    return next(row for row in run.summary if row["target"] == target)


def _interval(row: Row, name: str, digits: int) -> str:
    return f"{row[name]:.{digits}f} ({row['low']:.{digits}f} to {row['high']:.{digits}f})"


def _share(count: int, total: int) -> str:
    return f"{count / total:.2%} ({count}/{total})" if total else "no images"
