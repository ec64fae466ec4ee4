import csv
import io
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
from conftest import HOSTILE, cli, row
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import privplat
from privplat.dashboard.charts import details
from privplat.dashboard.formats import Interval, Table


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.addresses, self.texts = set(), [], []
        self.feed(source.replace("<wbr>", ""))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href", "xlink:href")]

    def handle_data(self, data):
        self.texts.append(data)


def test_the_report_says_everything_needs_nothing_and_shows_nobody(filled):
    assert cli("report", "--out", "new/report.html", "--store", filled).exit_code == 0
    source = Path("new/report.html").read_text()
    page = Page(source)
    assert "svg" in page.tags and not page.tags & {"img", "image", "script", "link", "a"} and not page.addresses
    text, leak = (
        " ".join(page.texts),
        row(privplat.summary(filled).to_dict("records"), defense="thumb", target="pixels"),
    )
    for part in (
        f"an attacker rebuilds {leak['score']:.0%} of what sets an image apart",
        f"It leaks {HOSTILE}:",
        *("Threat model", "against the papers' attackers", "out of ink", "Demonstration data", leak["fingerprint"]),
        "privplat run --defense thumb:side=1",
    ):
        assert part in text
    assert source.count("<h2>") == 2 and not re.search(r"\bsafe\b", text)


def test_the_decision_comes_first_and_is_short_and_the_evidence_is_folded(filled):
    (report,) = privplat.report("r.html", filled)
    front, appendix = report.read_text().partition("<body>")[2].split('<details id="evidence">')
    words = " ".join(Page(front).texts)
    assert len(words.split()) < 700 and "<svg" not in front and "<svg" in appendix
    for conclusion in privplat.conclusions(filled):
        said = [conclusion["audited"], conclusion["headline"], *(one["text"] for one in conclusion["statements"])]
        places = [words.index(part, words.index(said[0])) for part in [*said, conclusion["not_tested"][-1]]]
        assert places == sorted(places)


def test_exported_tables_compile_and_fit_the_text_width(filled):
    if not shutil.which("pdflatex"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs pdflatex and booktabs")
    files = [file for file in privplat.report("r.html", filled, export="out") if file.suffix == ".tex"]
    rows = [[f"m{n}" * 9 + ":a=1," * 5, "≤3 größer ñ 患者", *[Interval(-0.00123, -10, 10)] * 12] for n in range(60)]
    Path("wide.tex").write_text(Table("", ["defense", HOSTILE, *["balanced-accuracy"] * 12], rows).latex())
    inputs = "".join(rf"\input{{{file}}}" for file in [*files, "wide.tex"])
    Path("paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{inputs}\end{{document}}"
    )
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper.tex"], capture_output=True)
    assert done.returncode == 0 and b"Overfull" not in done.stdout, done.stdout[-2000:]
    frontier = next(file for file in files if file.name == "eye-against-pixels.tex").read_text()
    assert "Leakage of pixels &" in frontier and "Utility of eye &" in frontier


def test_pictures_are_in_the_report_only_when_asked_for_and_then_it_is_private(filled):
    Path("r.html").write_text("an earlier report")
    cli("report", "--out", "r.html", "--store", filled, "--dataset", "folder:data", "--images", 2)
    addresses = Page(Path("r.html").read_text()).addresses
    assert len(addresses) == 4 and all(address.startswith("data:image/png") for address in addresses)
    assert Path("r.html").stat().st_mode & 0o077 == 0


def test_tables_and_figures_are_exported(filled):
    files = privplat.report("r.html", filled, dataset="folder:data", export="out")
    assert {file.suffix for file in files} == {".html", ".csv", ".md", ".tex", ".svg"}
    by_name = {file.name: file for file in files}
    (line,) = csv.DictReader(io.StringIO(by_name["summary.csv"].read_text()))
    stored = row(privplat.summary(filled).to_dict("records"), target=HOSTILE)
    assert (line["target"], float(line["score low"]), line["verdict"]) == (
        f"'{HOSTILE} (hidden)",
        stored["low"],
        "leak",
    )
    assert "folder:data" in line["notes"] and "part of the suite" in line["flags"]
    (figure,) = (file for file in files if file.suffix == ".svg")
    assert "<img src=x" in "".join(ElementTree.parse(figure).getroot().itertext())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "r.html", "--store", "gone"], "holds no results"),
        (["--out", "r.pdf"], "is an .html file"),
        (["--out", "r.html", "--dataset", "folder:date"], "Did you mean 'folder:data'"),
        (["--out", f"{__file__}/r.html", "--dataset", "folder:data"], "cannot write"),
    ],
)
def test_what_cannot_be_reported_is_a_message(filled, arguments, message):
    run = cli("report", *["--store", filled] * ("--store" not in arguments), *arguments)
    assert run.exit_code == 2 and message in run.stderr and not list(Path().iterdir())


def test_no_name_can_break_a_figure():
    name = 'a\\"\n\x0b<b>'
    assert "<b>" in "".join(
        ElementTree.fromstring(details.lines(name, {name: ([1, 2], [3, 4])}, name, name).svg()).itertext()
    )


names = st.text("\\`*_[]<>|~&$#!@:%^{}()=+-\"'a.\n ", min_size=1).filter(str.strip) | st.just("www.a.org http://a.org")


@given(names)
def test_a_name_stays_text_in_every_format(name):
    table = Table("", [name, "b"], [[name, Interval(-0.5, -1, 0)]])
    flat, plain = " ".join(name.split()), {"table", "thead", "tbody", "tr", "th", "td"}
    rendered = Page(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(table.markdown()))
    assert rendered.tags == plain and [text for text in rendered.texts if text.strip()][::2] == [flat, flat]
    assert Page(table.html()).texts[0] == name

    header, line = csv.reader(io.StringIO(table.csv(), newline=""))
    assert line[0] == header[0] and line[0] in (name, f"'{name}") and line[0].lstrip(" ")[0] not in "=+-@"
    assert line[1:] == ["-0.5", "-1", "0"]

    cell = table.latex().splitlines()[5].rpartition(" & ")[0].removeprefix(r"\raggedright ")
    assert not set(re.sub(r"\\(text[a-z]+|allowbreak)\{\}|\\[&%$#_{}]|\{[\[\]*]\}", "", cell)) & set("\\&%$#_{}~^[*")
