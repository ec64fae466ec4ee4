import re
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from conftest import cli, evaluate, make_folder, row

import privplat
from privplat import InputError
from privplat.core.config.registry import Registry
from privplat.core.config.study import make_study
from privplat.core.data.cohort import load_cohort
from privplat.core.data.labels import clean_label, encode
from privplat.storage import queries


@pytest.fixture
def table(tmp_path):
    return make_folder(tmp_path / "data") / "labels.csv"


def cohort(table, **options):
    return load_cohort(
        make_study(None, {"dataset": table.parent, "defense": "none", "hide": "tone"} | options), Registry()
    )


def edit(table, change):
    table.write_bytes(change(table.read_text()).encode())


SAVED_AS = {
    "bom": lambda text: "\ufeff" + text,
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "title": lambda text: "Study 7, exported\n\n" + text,
    "empty rows": lambda text: text.replace("\n", "\n,,\n\n"),
    "empty columns": lambda text: text.replace("\n", ",,\n"),
    "header case": lambda text: text.replace("file,subject,tone", "File, SUBJECT ,Tone"),
    "backslashes": lambda text: text.replace("img/", ".\\img\\"),
    "label case": lambda text: text.replace("light", "LIGHT ", 3).replace("dark", " Dark.", 2),
    "quotes": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "row order": lambda text: "\n".join(text.splitlines()[:1] + text.splitlines()[:0:-1]),
    "common names": lambda text: text.replace("file,subject", "Image_Path,Patient ID"),
    "pasted twice": lambda text: text + text,
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_as_people_save_it_is_the_same_data(table, form):
    clean = cohort(table)
    edit(table, SAVED_AS[form])
    saved = cohort(table)
    assert (saved.fingerprint, saved.files, saved.hide) == (clean.fingerprint, clean.files, clean.hide)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text + "img/gone.png,s1,dark\n", r"1 of 25 listed .* line 26 \(img/gone.png\). --skip-missing"),
        (lambda text: text + "img/0_0.png,s0,light\n", r"listed twice.*line 2 .*line 26"),
        (lambda text: text.replace("file,", "scan,"), "no header line with the column file"),
        (lambda text: text.replace(",s3,", ",,"), "no subject: line 8"),
        (lambda text: text.replace("s3,dark", "s3,dark,very"), "more cells than the header.*line 9"),
        (lambda text: text.replace("s3,dark", 's3,"dark'), "stray quote"),
        (lambda text: text.replace("subject", "Tone"), "two columns called tone"),
        (lambda text: text.replace("subject,tone", "patient,person"), "patient or person could be the subject"),
        (lambda text: text.replace(",s3,", ",Unknown,"), "no subject: line 8"),
        (lambda text: text.splitlines()[0], "no rows"),
        (lambda text: text.replace("light", "dark"), "one class only"),
    ],
)
def test_a_bad_table_gets_a_message_that_names_the_cause(table, change, message):
    edit(table, change)
    with pytest.raises(InputError, match=message):
        cohort(table)


def test_another_encoding_is_refused_with_the_remedy(table):
    table.write_bytes(table.read_text().encode("utf-16"))
    with pytest.raises(InputError, match="CSV UTF-8"):
        cohort(table)


def test_subjects_are_text(table):
    edit(table, lambda text: text.replace(",s0,", ",007,").replace(",s1,", ",7,"))
    assert len(set(cohort(table).subjects)) == 12


def test_numbers_are_classes_by_value():
    target, indices = encode("n", [clean_label(cell) for cell in ["10", "2", "2.0", " 02", "", "NA", "1e1"]])
    assert (target.classes, indices.tolist()) == (("2", "10"), [1, 0, 0, 0, -1, -1, 1])


def test_placeholders_are_missing_labels_unless_they_are_the_classes():
    target, indices = encode("g", [clean_label(cell) for cell in ["m", "-", "f", "?", "Unknown", "\uff4d"]])
    assert (target.classes, indices.tolist()) == (("f", "m"), [1, -1, 0, -1, -1, 1])
    assert encode("test", ["+", "-"])[0].classes == ("+", "-")


@pytest.mark.parametrize("spelled", [str, lambda age: f"{age}.0", lambda age: f"{age},0", lambda age: f"{age:03}Y"])
def test_a_quantity_is_binned_into_ranges_of_equal_count(spelled):
    ages = np.random.default_rng(0).permutation(np.arange(20, 90))
    target, indices = encode("age", [*(clean_label(spelled(age)) for age in ages), None])
    assert target.classes == ("20 to 33", "34 to 47", "48 to 61", "62 to 75", "76 to 89")
    assert indices.tolist() == [*pd.qcut(ages, 5, labels=False), -1]


def test_a_lopsided_quantity_keeps_two_classes_and_one_with_words_in_it_is_refused():
    assert encode("dose", ["0"] * 200 + [str(n) for n in range(1, 31)])[0].classes == ("0", "1 to 30")
    assert encode("cap", ["99"] * 200 + [str(n) for n in range(1, 31)])[0].classes == ("1 to 30", "99")
    with pytest.raises(InputError, match="of numbers, but for old"):
        encode("age", [*map(str, range(20, 90)), "old"])
    with pytest.raises(InputError, match="dates or numbers"):
        encode("born", [f"19{year}-01-0{year % 9 + 1}" for year in range(20, 90)])


def classes_of(name, cells, kind=None):
    target, indices = encode(name, [clean_label(cell) for cell in cells], kind)
    return [target.classes[index] if index >= 0 else None for index in indices]


@pytest.mark.parametrize(
    "grades",
    [
        ["-", "1+", "2+"],
        ["-", "+/-", "+", "++", "+++"],
        ["(-)", "(+)", "(±)"],
        ["-", "trace", "1+", "3+"],
        ["-", "+1", "+2"],
        ["-", "trace", "pos"],
        ["--", "-", "0", "+", "++"],
    ],
)
def test_a_minus_beside_positive_grades_is_a_grade(grades):
    assert classes_of("protein", [*grades, "?", "unknown"]) == [*grades, None, None]


def test_a_dash_is_a_placeholder_where_zero_is_written_unless_it_is_declared_a_class():
    assert classes_of("children", ["-", "0", "1", "+1", "3+"]) == [None, "0", "1", "1", "3+"]
    assert classes_of("blood", ["-", "a+", "b\u2212"]) == [None, "a+", "b-"]
    assert classes_of("result", ["\u2013", "a", "b", "?"], "classes") == ["-", "a", "b", None]


@pytest.mark.parametrize("unit", ["", " years"])
@pytest.mark.parametrize("top", ["90+", ">89", "> 89", "≥90", ">=90", "90 or older", "over 89", "90+ years"])
def test_a_bound_takes_its_place_among_the_numbers(top, unit):
    unit = " years" if "years" in top else unit
    ranges = classes_of("x", [top, "<1", "-", *(f"{age}{unit}" for age in range(1, 90))])
    assert ranges[:4] == [f"73 to {top}", "<1 to 18", None, "<1 to 18"] and ranges[-1] == ranges[0]


CODES = [str(code) for code in range(101, 131)] * 4


@pytest.mark.parametrize("name", ["icd9", "Diagnosis Code", "zip", "siteID", "postcode", "label"])
def test_codes_are_classes(name):
    assert classes_of(name, CODES) == CODES


@pytest.mark.parametrize(
    "name", ["PATIENTAGE", "Alter", "âge", "birthyear", "age_at_diagnosis", "hospital_days", "SBP"]
)
def test_a_header_that_names_a_measure_is_a_quantity(name):
    assert classes_of(name, CODES)[0] == "101 to 106"


@pytest.mark.parametrize("name", ["label", "MMSE"])
def test_measurements_are_a_quantity_by_their_values_too(name):
    values = np.random.default_rng(0).normal(60, 10, 400)
    for cells in (values.round(), values[:60].round(2)):
        assert len(set(classes_of(name, cells))) == 5


def test_ages_in_several_units_are_one_quantity_and_other_mixed_units_are_refused():
    ranges = classes_of("age", ["030D", "018M", *(f"{age:03}Y" for age in range(2, 50))])
    assert ranges[:3] == ["030d to 009y"] * 3
    with pytest.raises(InputError, match="of numbers, but for 150 lb"):
        classes_of("weight", ["150 lb", *(f"{weight} kg" for weight in range(50, 90))])


def test_numbers_that_could_be_either_are_refused_until_they_are_declared():
    with pytest.raises(InputError, match="--kind secret=classes or --kind secret=quantity"):
        classes_of("secret", CODES)
    assert classes_of("secret", CODES, "classes") == CODES
    for name, kind in (("secret", "ranges"), ("zip", "ranges"), ("weight_kg", None)):
        assert classes_of(name, CODES, kind)[:7] == ["101 to 106"] * 6 + ["107 to 112"]
    assert classes_of("age", range(20, 35))[0] == "20 to 22"
    with pytest.raises(InputError, match=r"can have 100\. If it is a quantity, give --kind zip=quantity"):
        classes_of("zip", range(200))


def test_a_kind_is_declared_to_run_to_inspect_or_in_a_study_file(table, tmp_path):
    pd.read_csv(table).assign(Dose=[n % 8 for n in range(24)]).to_csv(table, index=False)
    ranges = ["0 to 1", "2 to 3", "4", "5 to 6", "7"]
    assert list(privplat.inspect(table, kind="dose=ranges")["columns"]["Dose"]["classes"]) == ranges
    (file := tmp_path / "study.toml").write_text(f"dataset = '{table}'\nkind = ['DOSE = Ranges']\nhide = 'dose'")
    assert list(load_cohort(make_study(file, {"defense": "none"}), Registry()).hide[0].classes) == ranges
    for kind, message in (("dos=classes", "Did you mean 'Dose'"), ("dose=codes", "COLUMN=ranges or")):
        run = cli("inspect", str(table), "--kind", kind)
        assert run.exit_code == 2 and message in run.stderr
    with pytest.raises(InputError, match="retina fixes --kind"):
        make_study(Path("retina"), {"dataset": table, "kind": "grade=quantity"})
    study = {"dataset": table, "defense": "thumb", "attack": "attribute:linear", "hide": "dose"}
    for kind in ("dose=classes", "dose=ranges"):
        evaluate(**study, kind=kind)
    assert queries.read(None).superseded == 1


def test_a_declared_quantity_keeps_its_numbers(table):
    target, numbers = encode("age", [clean_label(cell) for cell in ["90+", "-1", "?", "", "34,5", "<1"]], "quantity")
    assert (target.kind, target.classes) == ("quantity", ())
    np.testing.assert_array_equal(numbers, [90, -1, np.nan, np.nan, 34.5, 1])
    for cells, message in ((["1", "2", "old"], "of numbers, but for old"), (["90", "90+"], "one number only")):
        with pytest.raises(InputError, match=message):
            encode("age", cells, "quantity")
    pd.read_csv(table).assign(age=[None, *range(-1, 22)]).to_csv(table, index=False)
    column = privplat.inspect(table, kind="age=quantity")["columns"]["age"]
    assert (column["classes"], column["unlabelled"]) == ({"-1 to 21": 23}, 1)
    assert "--kind age=quantity" in privplat.inspect(table)["columns"]["age"]["note"]


def test_results_say_how_a_quantity_was_binned(table):
    pd.read_csv(table).assign(age=range(30, 54)).to_csv(table, index=False)
    (summary,) = evaluate(dataset=table.parent, defense="thumb", attack="attribute:linear", hide="age").summary
    assert any("ranges" in flag and "30 to 34," in flag for flag in summary["flags"])


def test_a_workbook_is_the_same_data_and_keeps_the_zeros_that_it_shows(table):
    edit(table, lambda text: text.replace(",s0,", ",007,").replace(",s1,", ",7,"))
    clean, book = cohort(table), openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet()
    for line in ["Study 7", "", *table.read_text().replace("file", "FILE").splitlines()]:
        sheet.append([int(cell) if cell.isdigit() else cell for cell in line.split(",")])
    sheet["B4"].number_format = sheet["B5"].number_format = "000"
    book.save(table.with_name("Labels.XLSX"))
    with pytest.raises(InputError, match="has both"):
        cohort(table)
    table.unlink()
    assert cohort(table).fingerprint == clean.fingerprint
    table.with_name("Labels.XLSX").write_text("<html>")
    with pytest.raises(InputError, match=r"Labels\.XLSX is not an \.xlsx workbook"):
        cohort(table)


def test_columns_with_other_names_are_mapped_by_option(table):
    clean = cohort(table)
    edit(table, lambda text: text.replace("file,subject,tone", "Scan,MRN,Helligkeit"))
    assert cohort(table, column=["file=scan", "subject=MRN", "tone=Helligkeit"]).fingerprint == clean.fingerprint
    with pytest.raises(InputError, match="Did you mean 'MRN'"):
        cohort(table, column=["file=scan", "subject=MNR"])


def test_an_image_with_no_label_sits_out_for_that_target_only(table):
    edit(table, lambda text: text.replace("s3,dark", "s3,"))
    report = evaluate(
        dataset=table.parent, defense="thumb", attack=["attribute:linear", "inversion:linear"], hide=["tone", "pixels"]
    )
    assert sum(map(sum, row(report.results, metric="confusion")["table"]["counts"])) == 23
    assert "1 images have no label and sit out" in row(report.summary, target="tone")["flags"]
    assert not any("label" in flag for flag in row(report.summary, target="pixels")["flags"])


def test_results_say_when_roles_may_share_people(table):
    edit(table, lambda text: text.replace("subject", "site"))
    report = evaluate(dataset=table.parent, defense="thumb", attack="inversion:linear")
    assert all(
        any("roles may share people" in note for note in one["notes"]) for one in report.results + report.summary
    )


def test_a_limit_takes_whole_subjects_at_random(table):
    limited = cohort(table, limit=14)
    assert (len(limited.files), len(set(limited.subjects))) == (14, 7)
    assert limited.files != cohort(table, limit=14, seed=1).files


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hide": "tones"}, "Did you mean 'tone'"),
        ({"keep": "Tone"}, "both hidden and kept"),
    ],
)
def test_unusable_targets_are_refused(table, options, message):
    with pytest.raises(InputError, match=message):
        cohort(table, **options)


def test_an_unreadable_image_stops_the_study_and_is_not_cached(table):
    image = table.parent / "img" / "3_1.png"
    whole = image.read_bytes()
    image.write_bytes(whole[:200])
    study = {"dataset": table.parent, "defense": "thumb", "attack": "inversion:linear"}
    with pytest.raises(InputError, match=r"1 of 24 images cannot be read: .*3_1\.png"):
        evaluate(**study)
    image.write_bytes(whole)
    assert evaluate(**study).steps["cached"] == 0
