import json

import numpy as np
import pytest
from conftest import cli, row

from privplat.papers import colorspace


def test_the_protocol_runs_on_deepdrid_and_its_tables_follow_from_the_results(real_data, monkeypatch):
    monkeypatch.setattr(colorspace, "COMBINATIONS", ("rgb", "rgb-hsv"))
    command = ["reproduce", "colorspace", "--dataset", real_data / "deepdrid", "--size", 16, "--limit", 120]
    command += ["--folds", 2, "--epochs", 1]
    output = json.loads(cli(*command, "--json").stdout)
    table_1, strongest, against_rgb, by_patient, _ = output["sections"]

    assert table_1["rows"][3] == [
        "",
        "published",
        "29.21 ± 2.73",
        "29.82 ± 2.44",
        "30.52 ± 3.39",
        "0.065 ± 0.018",
        "0.215 ± 0.072",
    ]
    for section, line, split in ((table_1, 2, "cv-images"), (by_patient, 1, "cv-subjects")):
        ssim = row(
            output["results"],
            split=split,
            defense="colorspace:rgb-hsv,epochs=1",
            attack="inversion:decoder",
            metric="ssim",
        )
        cell = section["rows"][line][section["header"].index("SSIM")]
        assert cell == f"{np.mean(ssim['fold_values']):.3f} ± {np.std(ssim['fold_values'], ddof=1):.3f}"
    best = row(output["summary"], split="cv-images", defense="colorspace:rgb,epochs=1", target="pixels")
    assert max(best["attackers"], key=lambda one: one["score"])["attack"] == strongest["rows"][0][1]
    assert {one["verdict"] for one in output["summary"]} == {None}
    assert [line[0] for line in against_rgb["rows"]] == ["rgb-hsv"]

    printed = cli(*command)
    assert "0 computed" in printed.stderr
    for part in ("published", "floor", "shortened run", "Folds by patient", "Does it differ from RGB?"):
        assert part in printed.stdout


@pytest.mark.parametrize(("shift", "expected"), [(0, "no difference shown"), (-0.05, "yes: lower decoder SSIM")])
def test_a_combination_differs_from_rgb_only_beyond_the_luck_of_folds(shift, expected):
    rng = np.random.default_rng(0)

    class Planted:
        def f1(self, spaces):
            return rng.normal(30, 3, 10)

        def folds(self, spaces, attack, metric):
            return rng.normal(0.7 + shift * (spaces == "lab"), 0.005, 10)

        def strongest(self, spaces, metric):
            return rng.normal(0.8, 0.005, 10)

    answers = {line[0]: line[-1] for line in colorspace._against_rgb(Planted(), "image").rows}
    assert len(answers) == 6
    assert answers.pop("lab") == expected
    assert set(answers.values()) == {"no difference shown"}
