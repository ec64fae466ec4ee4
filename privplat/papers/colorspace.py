"""The protocol of "Leveraging Multi-Color Spaces as a Defense Mechanism Against Model Inversion Attack"."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from privplat import api
from privplat.core.run.runner import Report
from privplat.papers.datasets import describe
from privplat.papers.folds import paired_difference
from privplat.papers.published import COLORSPACE_COLUMNS, COLORSPACE_TABLE_1
from privplat.papers.sections import Reproduction, Section

COMBINATIONS = ("rgb", "hsv", "lab", "rgb-hsv", "rgb-lab", "hsv-lab", "rgb-hsv-lab")
CLASSIFIERS = ("attribute:svm", "attribute:forest", "attribute:xgboost")
DECODER = "inversion:decoder"
INVERSIONS = (DECODER, "inversion:linear", "inversion:nearest", "inversion:strong")
FOLDS = 10


def reproduce(
    *, folds: int | None = None, epochs: int | None = None, keep: str | None = None, **options: Any
) -> Reproduction:
    """Run the paper's protocol, and then the same with folds by patient. `options` are those of `privplat.run`."""
    suffix = "" if epochs is None else f",epochs={epochs}"
    study: dict[str, Any] = options | {
        "defense": [f"colorspace:{spaces}{suffix}" for spaces in COMBINATIONS],
        "attack": [*INVERSIONS, *CLASSIFIERS],
        "metric": ["mse", "ssim", "macro-f1"],
        "folds": FOLDS if folds is None else folds,
    }
    dataset = describe(**{name: study.get(name) for name in ("dataset", "size", "limit", "seed", "plugins_dir")})
    study |= {"hide": "pixels", "keep": keep or dataset["keep"][:1], "size": dataset["size"]}
    reproduction = Reproduction()
    reports = [reproduction.add(api.evaluate(split="cv-images", **study))]
    if reports[0].summary[0]["subjects"] is not None:
        reports.append(reproduction.add(api.evaluate(split="cv-subjects", **study)))
    if not reproduction.failures:
        by_image, *by_patient = (_FoldResults(report) for report in reports)
        table_1 = _table_1(by_image, dataset["kind"], epochs)
        reproduction.sections = [table_1, _strongest(by_image), _against_rgb(by_image, "image")]
        for one in by_patient:
            reproduction.sections += [_by_patient(one), _against_rgb(one, "patient")]
    return reproduction


class _FoldResults:
    """One study's figures, fold by fold."""

    def __init__(self, report: Report) -> None:
        self.setting = report.summary[0]
        self._rows = {(_spaces(row), row["attack"], row["metric"]): row for row in report.results}
        self.scores = {_spaces(row): row for row in report.summary if row["target"] == "pixels"}

    def folds(self, spaces: str, attack: str, metric: str) -> list[float]:
        return self._rows[spaces, attack, metric]["fold_values"]

    def f1(self, spaces: str, classifiers: Sequence[str] = CLASSIFIERS) -> list[float]:
        """In percent, averaged over the classifiers."""
        return (100 * np.mean([self.folds(spaces, name, "macro-f1") for name in classifiers], axis=0)).tolist()

    def strongest(self, spaces: str, metric: str) -> list[float]:
        """Of whichever attacker does best by this metric."""
        best = min if metric == "mse" else max
        return best((self.folds(spaces, attack, metric) for attack in INVERSIONS), key=sum)

    def floor(self, attack: str, metric: str) -> float:
        return self._rows["rgb", attack, metric]["floor"]

    def paper_row(self, spaces: str) -> list[str]:
        classifiers = [_spread(self.f1(spaces, [name]), 2) for name in CLASSIFIERS]
        mse, ssim = (self.folds(spaces, DECODER, metric) for metric in ("mse", "ssim"))
        return [*classifiers, _spread(mse, 4), _spread(ssim, 3)]

    def floor_row(self) -> list[str]:
        chance = [f"{100 * self.floor(name, 'macro-f1'):.2f}" for name in CLASSIFIERS]
        return [*chance, f"{self.floor(DECODER, 'mse'):.4f}", f"{self.floor(DECODER, 'ssim'):.3f}"]

    def score(self, spaces: str) -> str:
        return "{score:.3f} ({low:.3f} to {high:.3f})".format(**self.scores[spaces])


def _spaces(row: dict[str, Any]) -> str:
    return row["chain"][0]["settings"]["spaces"]


def _spread(values: Sequence[float], digits: int) -> str:
    return f"{np.mean(values):.{digits}f} ± {np.std(values, ddof=1):.{digits}f}"


def _table_1(study: _FoldResults, dataset: str, epochs: int | None) -> Section:
    setting = study.setting
    published = COLORSPACE_TABLE_1.get(dataset, {})
    rows = []
    for spaces in COMBINATIONS:
        rows.append([spaces, "ours", *study.paper_row(spaces)])
        if published:
            cells = zip(published[spaces], (2, 2, 2, 3, 3), strict=True)
            rows.append(["", "published", *(f"{mean:.{n}f} ± {spread:.{n}f}" for (mean, spread), n in cells)])
    rows.append(["floor", "no code", *study.floor_row()])
    notes = ["Mean ± standard deviation over folds. The floor is chance for F1, and the mean image for MSE and SSIM."]
    if not published:
        notes.append("The paper has figures for DeepDRiD and RFMiD only.")
    if setting["folds"] != FOLDS or epochs not in (None, 32):
        notes.append("This is a shortened run: the paper has 10 folds and 32 epochs.")
    if setting["subjects"] is None:
        notes.append("There are no folds by patient, since the dataset names no patients.")
    title = "Table 1 on {dataset}: {images} images at {size} px, {folds} stratified folds of images".format(**setting)
    return Section(title, ["spaces", "", *COLORSPACE_COLUMNS], rows, notes + setting["notes"])


def _strongest(study: _FoldResults) -> Section:
    rows = [
        [
            spaces,
            study.scores[spaces]["attack"],
            _spread(study.strongest(spaces, "mse"), 4),
            _spread(study.strongest(spaces, "ssim"), 3),
            study.score(spaces),
        ]
        for spaces in COMBINATIONS
    ]
    rows.append(["floor", "mean image", *study.floor_row()[-2:], "0"])
    note = (
        "MSE and SSIM are the best that any attacker reached. Roles overlap in this protocol, so it gives no verdict."
    )
    header = ["spaces", "attacker", "MSE", "SSIM", "pixel score (95%)"]
    return Section("The strongest attacker, on the same folds", header, rows, [note])


def _by_patient(study: _FoldResults) -> Section:
    rows = [
        [spaces, *study.paper_row(spaces), _spread(study.strongest(spaces, "ssim"), 3), study.score(spaces)]
        for spaces in COMBINATIONS
    ]
    floors = study.floor_row()
    rows.append(["floor", *floors, floors[-1], "0"])
    header = ["spaces", *COLORSPACE_COLUMNS, "strongest SSIM", "pixel score (95%)"]
    return Section("Folds by patient: nobody is on both sides", header, rows)


def _against_rgb(study: _FoldResults, unit: str) -> Section:
    # Each measure: its figures by fold, its digits, and what it means to be below and above RGB.
    measures: dict[str, tuple[Any, int, tuple[str, str]]] = {
        "F1": (study.f1, 1, ("less useful", "more useful")),
        "decoder SSIM": (lambda spaces: study.folds(spaces, DECODER, "ssim"), 3, ("lower", "higher")),
        "strongest SSIM": (lambda spaces: study.strongest(spaces, "ssim"), 3, ("lower", "higher")),
    }
    rows = []
    for spaces in COMBINATIONS[1:]:
        cells, findings = [], []
        for name, (values, digits, words) in measures.items():
            gap = paired_difference(values(spaces), values("rgb"), comparisons=len(COMBINATIONS) - 1)
            cells.append(f"{gap.value:+.{digits}f} ({gap.low:+.{digits}f} to {gap.high:+.{digits}f})")
            if gap.low > 0 or gap.high < 0:
                findings.append(words[gap.low > 0] if name == "F1" else f"{words[gap.low > 0]} {name}")
        rows.append([spaces, *cells, f"yes: {', '.join(findings)}" if findings else "no difference shown"])
    note = (
        "Differences from RGB, paired by fold. F1 is the mean of the three classifiers. "
        "A column's six 95% intervals hold together."
    )
    return Section(f"Does it differ from RGB? Folds by {unit}", ["spaces", *measures, "differs"], rows, [note])
