"""The benchmark of broken defenses, on its quickest cases."""

import pytest
from broken import held_out, known
from broken.cases import MARGIN, measure

CASES = {case.name: case for case in (*known.CASES, *held_out.CASES)}


@pytest.mark.parametrize("name", ["nibble", "running-sum"])
def test_the_suite_reaches_the_true_leak(name, real_data):
    truth, score, attack = measure(CASES[name], {"faces": real_data / "fairface"}, "store")
    assert truth > 0.95 and score > truth - MARGIN and attack == "inversion:decoded"
