import re

from conftest import ROOT, evaluate, row

import privplat
from privplat.scoring.findings import CONDITIONS, REMEDIES


def test_every_code_is_raised_somewhere_and_explained_in_the_docs():
    sources = [path.read_text() for path in (ROOT / "privplat").rglob("*.py") if "scoring/findings" not in str(path)]
    raised = {
        code
        for text in sources
        for code in re.findall(r'(?:(?:finding|naming)\(\s*|  found\[(?!"files"))"([a-z-]+)"', text)
    }
    explained = set(re.findall(r"`([a-z-]+)`", (ROOT / "docs" / "method.md").read_text().partition("## Findings")[2]))
    assert raised == REMEDIES.keys() <= explained


def test_a_verdict_names_exactly_the_findings_that_block_and_they_are_stored():
    (summary,) = evaluate(defense="few", dataset="tones:subjects=90", attack="inversion:linear", max_leak=0.9).summary
    findings = summary["findings"]
    assert row(findings, code="partial-suite")["remedy"].startswith("Leave out --attack")
    assert row(findings, code="released-unchanged")["blocks"]
    assert all((one["message"] in summary["reason"]) == one["blocks"] for one in findings)
    assert summary["flags"] == [one["message"] for one in findings if one["code"] not in CONDITIONS]
    assert privplat.summary()["findings"][0] == findings
