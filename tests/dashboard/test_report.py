import csv
import io
import re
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
        self.feed(source)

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
        f"An attacker can rebuild the images, with a score of {leak['score']:.2f}",
        f"It leaks {HOSTILE}.",
        *("Threat model", "against the papers' attackers", "out of ink", "Demonstration data", leak["fingerprint"]),
        "privplat run --defense thumb:side=1",
    ):
        assert part in text
    assert source.count("<h2>") == 2 and not re.search(r"\bsafe\b", text)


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

    cell = table.latex().splitlines()[4].rpartition(" & ")[0]
    assert not set(re.sub(r"\\text[a-z]+\{\}|\\[&%$#_{}]|\{[\[\]*]\}", "", cell)) & set("\\&%$#_{}~^[*")
