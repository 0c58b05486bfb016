"""Tables as people save and type them, read to the right values or refused with the cause."""

import bz2
import gzip
import lzma
import math
from datetime import date

import numpy as np
import pandas as pd
import pytest

from bqfl.qnn.data.files import load_own, make_dataset, read_array, read_file, read_frame
from bqfl.qnn.data.form import Form
from bqfl.qnn.data.overlap import Rows, find_copies
from bqfl.qnn.data.raw import conform, name_labels, to_samples
from bqfl.qnn.data.schema import Column
from bqfl.qnn.data.tables import reading
from bqfl.qnn.data.tables import text as text_reader
from bqfl.qnn.errors import LearningError

NAN = math.nan
ROWS = [(f"{index + 0.5}", f"{index % 4}", ["ash", "elm"][index % 2]) for index in range(20)]
CLEAN = "height,rings,kind\n" + "".join(",".join(row) + "\n" for row in ROWS)
BARE = CLEAN.partition("\n")[2]
TREES = Form((2,), ("ash", "elm"), ("height", "rings"), schema=(Column("height"), Column("rings")))
PEOPLE = pd.DataFrame(
    {
        "PatientId": np.arange(24) % 12 + 100,
        "name": ["Ada", "Bo"] * 12,
        "weight": [NAN, *np.arange(23) * 1.1 + 50],
        "smokes": [True, False, False] * 8,
        "seen": pd.date_range("2024-01-20", periods=24, freq="36h"),
        "city": ["Köln", "New York", "Oslo, N"] * 7 + ["Rome", "Rome", None],
        "ill": [0, 1] * 12,
    }
)


@pytest.fixture
def write(tmp_path):
    def write(text):
        (tmp_path / "trees.csv").write_text(text, "utf-8", newline="")
        return tmp_path / "trees.csv"

    return write


@pytest.fixture
def read_column(write):
    """Reads cells as the column x of a new task's table, beside a feature and a label."""

    def read_column(cells, separator="|", title="x", beside="1e0"):
        rows = [(cell, beside, "ab"[index % 2]) for index, cell in enumerate(cells)]
        lines = [(title, "z", "label"), *(map(str, row) for row in rows)]
        return read_file(write("".join(separator.join(line) + "\n" for line in lines)), None)

    return read_column


def get_form(data):
    shape = data.train.inputs.shape[1:]
    return Form(shape, data.classes, data.columns, data.schema, data.layout)


@pytest.fixture(scope="module")
def people():
    return read_frame(PEOPLE, "ill")


@pytest.fixture(scope="module")
def clinic(people):
    return get_form(make_dataset(people, 0))


SAVED = {
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "european": "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "blanks": CLEAN.replace(",", " \t ").replace("\n", "\n  "),
    "shouted": CLEAN.replace(",", " , ").upper(),
    "quoted": CLEAN.replace(",ash", ', "ash"').replace(",elm", ",'elm'"),
    "title": "Trees of 2026,,\n\n" + CLEAN.replace("\n5.5", "\n,,\n\n5.5") + "\n\n",
    "notes": "# exported\n" + CLEAN + "Source: a survey\n",
    "details": "Exported,2024-01-01,\nRows,20,\n" + CLEAN,
    "markdown": "".join(f"| {line} |\n" for line in CLEAN.split())
    .replace(",", " | ")
    .replace("kind |", "kind |\n|---|---|---|"),
    "padded": CLEAN.replace("\n", ",,\n"),
    "bare": BARE,
    "bare and padded": BARE.replace("\n", ",\n"),
    "joined": CLEAN.replace("\n9.5", "\nheight,rings,kind\n9.5"),
    "totals": CLEAN + "Total,30,20\n",
    "unlabelled": CLEAN + "1.5,2,\n1.5,2,NA\n",
    "groups": "size,,\n" + CLEAN,
    "units": "rings,height,kind\nyears,m,name\n" + "".join(f"{b},{a},{c}\n" for a, b, c in ROWS),
    "some units": "height,rings,kind\nm,,\n" + BARE,
    "savetxt": "# height rings kind\n" + BARE.replace(",", " "),
    "index": ",height,rings,kind\n" + "".join(f"{i},{','.join(r)}\n" for i, r in enumerate(ROWS)),
    "R": "height rings kind\n" + "".join(f'"{i}" {" ".join(r)}\n' for i, r in enumerate(ROWS)),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_as_people_save_it(write, name):
    path, label = write(SAVED[name]), "3" if "bare" in name else "kind"
    new = read_file(path, label)
    order = [1, 0] if name == "units" else [0, 1]
    for raw in (new._replace(inputs=new.inputs[:, order]), read_file(path, None, TREES)):
        inputs, labels = to_samples(raw, TREES.classes)
        assert inputs.tolist() == [[index + 0.5, index % 4] for index in range(20)]
        assert labels.tolist() == [0, 1] * 10


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (CLEAN.replace("3.5,3", "inf,3", 1), "line 5, column 'height': 'inf' is not"),
        (CLEAN.replace("3.5,3", "3_5,3", 1), "line 5, column 'height': '3_5' is not"),
        (CLEAN.replace("3.5,3", "3.5 ft,3", 1), "line 5, column 'height': '3.5 ft' is not"),
        (CLEAN.replace(".5,", ".5 ft,"), "line 2, column 'height': '0.5 ft' is in ft"),
        ("\n" + CLEAN.replace("3.5,3,elm", "3.5,3,oak", 1), "line 6: 'oak' is not one of"),
        (CLEAN.replace("3.5,3,elm", "3.5,elm", 1), "line 5: 2 values where the table has 3"),
        (CLEAN.replace("3.5,3,elm", "3,5,3,elm", 1), "line 5: 4 values where the table has 3"),
        (CLEAN.replace("18.5,2,ash", '18.5,2,"ash'), "line 20: a quote is left open"),
        (CLEAN.replace("19.5,3,elm", '19.5,3,"elm'), "line 21: a quote is left open"),
        ("height;rings;kind\n7;950;ash\n8;9.258;elm\n", "line 3, .*'9.258' may be"),
        ("height\trings\tkind\n7\t950\tash\n8\t9,258\telm\n", "line 3, .*'9,258' may be"),
        (CLEAN.replace("rings", "age"), "lacks the task's column 'rings'"),
        (CLEAN.replace("rings", "Height"), "two columns called 'height'"),
        ("height,rings,kind\n", "no rows of data"),
    ],
)
def test_a_fault_is_named_with_its_place(write, text, complaint):
    with pytest.raises(LearningError, match=f"trees.csv.*{complaint}"):
        to_samples(read_file(write(text), None, TREES), TREES.classes)


@pytest.mark.parametrize(
    ("first", "is_header"),
    [
        ("0,1,kind", True),
        ("2019,2020,kind", True),
        ("0,1,ash", False),
        ("2,3,oak", False),
        (",,ash", False),
    ],
)
def test_a_first_row_with_numbers_is_a_header_only_if_it_is_unlike_the_rest(
    write, first, is_header
):
    assert len(read_file(write(f"{first}\n{BARE}"), "3").inputs) == 21 - is_header


def test_words_among_many_numbers_make_no_category(read_column):
    with pytest.raises(LearningError, match=r"line 2, column 'x': '<0.5' .* give --ignore"):
        read_column(["<0.5"] * 90 + [*np.arange(60) + 0.5] * 3)


def test_a_large_table_is_held_in_less_room(read_column, monkeypatch):
    monkeypatch.setattr(reading, "_DOUBLES_MAX", 1)
    for last, size in ((3, 2), (0.5, 4), (70_000, 4)):
        inputs = read_column([5, 5], beside=last).inputs
        np.testing.assert_array_equal(inputs, [[5, last]] * 2)
        assert inputs.itemsize == size


def test_another_encoding_is_named(tmp_path):
    (tmp_path / "old.csv").write_text(CLEAN.replace("ash", "frêne"), "cp1252")
    with pytest.raises(LearningError, match="not a table in UTF-8"):
        read_file(tmp_path / "old.csv", "kind")


def test_rows_keep_their_values_and_lines_across_blocks(write, monkeypatch):
    monkeypatch.setattr(text_reader, "_HEAD_CHARACTERS", 100)
    monkeypatch.setattr(text_reader, "_BLOCK_CHARACTERS", 24)
    lines = [f'{a},{b},"{c}{"\n" * 30 * (i > 14)}"\n' for i, (a, b, c) in enumerate(ROWS)]
    raw = read_file(write("height,rings,kind\n" + "".join(lines)), None, TREES)
    assert raw.inputs.tolist() == [[index + 0.5, index % 4] for index in range(20)]
    assert [raw.locate(row) for row in (14, 15, 19)] == ["line 16", "line 17", "line 141"]


@pytest.mark.parametrize(
    ("cells", "separator", "beside", "numbers"),
    [
        (["1,234", "5,678"], ";", "0,5", [1.234, 5.678]),
        (["1,234", "950"], ";", "0,5", [1.234, 950]),
        (["1,234", "5,678"], ";", "7", [1.234, 5.678]),
        (["1.234", "5.678"], ";", "7", [1.234, 5.678]),
        (["9.258", "950"], ";", "0,5", [9258, 950]),
        (["9.258", "950"], ";", "0.5", [9.258, 950]),
        (['"9,258"', "950"], ",", "7", [9258, 950]),
        (["1.234,5", "1\N{NO-BREAK SPACE}000"], ";", "7", [1234.5, 1000]),
        (["1,234,567", "1'000.5"], "|", "7", [1234567, 1000.5]),
        (
            ["(1.5)", "2-", "\N{MINUS SIGN}3", "\N{FULLWIDTH DIGIT FOUR}"],
            "|",
            "7",
            [-1.5, -2, -3, 4],
        ),
        (["$1,200.50", "-$3"], "|", "7", [1200.5, -3]),
        (["4.1%", "50 %"], "|", "7", [0.041, 0.5]),
        (["12.5 kg", "7kg"], "|", "7", [12.5, 7]),
        (["1.5", "", "?", "n/a", "#DIV/0!", "-", "Unknown", "2"], "|", "7", [1.5, *[NAN] * 6, 2]),
    ],
)
def test_numbers_as_people_type_them(read_column, cells, separator, beside, numbers):
    raw = read_column(cells, separator, beside=beside)
    np.testing.assert_array_equal(raw.inputs[:, 0], numbers)


@pytest.mark.parametrize(
    "cells",
    [
        ("2024-01-31", "2024-02-01T13:00:00+01:00"),
        ("31/01/2024", "01/02/2024 12:00"),
        ("1/31/24", "2/1/24 12:00 PM"),
        ("31 Jan 2024", "February 1, 2024, 12:00:00"),
    ],
)
def test_dates_become_days(read_column, cells):
    first = (date(2024, 1, 31) - date(1970, 1, 1)).days
    assert read_column(cells).inputs[:, 0].tolist() == [first, first + 1.5]


def test_a_date_is_read_in_the_order_that_the_task_showed(read_column, write):
    form = get_form(make_dataset(read_column(["1/31/1970"] * 6), 0))
    raw = read_file(write("x,z\n02/01/1970,1\n"), None, form, is_labelled=False)
    assert raw.inputs[0, 0] == 31


SHUFFLED = np.random.default_rng(0).permutation(200)
MEASURED = np.random.default_rng(0).integers(0, 10**6, 200)


@pytest.mark.parametrize(
    ("title", "cells", "reason"),
    [
        ("x", range(10), "a row number"),
        ("x", SHUFFLED * 7 + 1000, "a row number"),
        ("x", [*range(100), *range(100)], "a row number"),
        ("customer_id", MEASURED, "an id"),
        ("x", [f"p{index}" for index in range(20)], "ids, names"),
        ("x", [f"p{index // 2}" for index in range(20)], "ids, names"),
        ("Last name", ["Li", "Wu"] * 9, "names"),
        ("x", ["a long story " * 9] * 9, "ids, names or free text"),
        ("x", ["01/02/2024", "01/03/2024"], "dates that may have the day or the month first"),
        ("x", ["", "NA"], "empty"),
    ],
)
def test_what_is_no_feature_is_left_out_with_the_reason(read_column, title, cells, reason):
    raw = read_column(cells, title=title)
    assert raw.columns == ("z",) and raw.left_out[0].startswith(f"column '{title}' ({reason}")


@pytest.mark.parametrize(
    ("title", "cells", "column"),
    [
        ("x", MEASURED, Column("x")),
        ("x", sorted(MEASURED % 80), Column("x")),
        ("hour", np.arange(200) % 24, Column("hour")),
        ("uric acid", MEASURED, Column("uric acid")),
        ("NO", [0.5, 1.5], Column("NO")),
        ("x", ["Yes", "no", ""], Column("x", "boolean")),
        ("x", ["M", "F", "f"] * 3, Column("x", "category", ("F", "M"))),
        ("x", ["none", "mild", "NA"] * 3, Column("x", "category", ("mild", "none"))),
        ("x", [0] * 40 + [1.0, "3+"] * 3, Column("x", "category", ("0", "1", "3+"))),
    ],
)
def test_what_is_a_feature_is_kept(read_column, title, cells, column):
    assert read_column(cells, title=title).schema[0] == column


def test_the_schema_of_a_mixed_table(people):
    assert people.schema == (
        Column("weight"),
        Column("smokes", "boolean"),
        Column("seen", "date"),
        Column("city", "category", ("Köln", "New York", "Oslo, N")),  # Rome is too rare to publish
    )
    np.testing.assert_array_equal(
        people.inputs[[0, 1, 21]], [[NAN, 1, 19742, 0], [50, 0, 19743.5, 1], [72, 1, 19773.5, NAN]]
    )
    assert people.left_out == ("column 'PatientId' (an id)", "column 'name' (names or free text)")


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "csv.zip", "gz", "bz2", "xz"])
def test_every_format_gives_the_same_samples(tmp_path, people, suffix):
    path = tmp_path / f"people.{suffix}"
    if module := {"gz": gzip, "bz2": bz2, "xz": lzma}.get(suffix):
        path.write_bytes(module.compress(PEOPLE.to_csv().encode()))
    elif suffix == "xlsx":
        with pd.ExcelWriter(path, engine="xlsxwriter") as workbook:
            PEOPLE[:1].to_excel(workbook, sheet_name="about")
            PEOPLE.to_excel(workbook, startrow=2, startcol=1, index=False)
    else:
        getattr(PEOPLE, "to_parquet" if suffix == "parquet" else "to_csv")(path)
    data, expected = load_own(path, "ill", 0), make_dataset(people, 0)
    assert (data.schema, data.classes) == (expected.schema, expected.classes)
    assert data.train.digest() == expected.train.digest()


@pytest.mark.parametrize("has_header", [True, False])
@pytest.mark.parametrize(
    "dropped", [[], ["ill"], ["PatientId", "name"], ["PatientId", "name", "ill"]]
)
@pytest.mark.parametrize("rows", [slice(None), slice(23, None)])
def test_prediction_finds_the_features(write, people, clinic, has_header, dropped, rows):
    path = write(PEOPLE[rows].drop(columns=dropped).to_csv(header=has_header, index=False))
    raw = read_file(path, None, clinic, is_labelled=False)
    np.testing.assert_array_equal(raw.inputs, people.inputs[rows])
    if "ill" not in dropped:
        assert read_file(path, None, clinic).labels == people.labels[rows]


@pytest.mark.parametrize(
    "samples",
    [
        [[60, "yes", "1970-01-03", "Paris"]],
        [[7, "Cy", 60, True, date(1970, 1, 3), None]],
        [{"city": "Paris", "seen": "3 Jan 1970", "smokes": 1, "weight": "60", "other": 0}],
        np.array([[60, 1, 2, NAN]]),
    ],
)
def test_a_programs_rows_may_have_words_and_unseen_categories(clinic, samples):
    np.testing.assert_array_equal(read_array(samples, None, clinic).inputs, [[60, 1, 2, NAN]])


def test_a_column_that_is_spelled_otherwise_is_named(clinic):
    assert not read_frame(PEOPLE, None, clinic).warnings
    (warning,) = read_frame(PEOPLE.assign(city="NYC"), None, clinic).warnings
    assert "column 'city', such as 'NYC', are new" in warning


@pytest.mark.parametrize(("cell", "number"), [(9.258, 9.258), ("9.258", 9258)])
def test_a_workbooks_text_has_a_locale_and_its_numbers_have_none(tmp_path, cell, number):
    frame = pd.DataFrame({"a": ["0,5", "1,5"], "b": [cell, 7], "label": ["x", "y"]})
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    assert read_file(tmp_path / "a.xlsx", None).inputs[0].tolist() == [0.5, number]


def test_labels_may_come_beside_a_frame(people, clinic):
    for form in (None, clinic):
        raw = read_array(PEOPLE.drop(columns="ill"), PEOPLE["ill"], form)
        np.testing.assert_array_equal(raw.inputs, people.inputs)
        assert raw.labels == people.labels


def test_a_task_with_no_schema_takes_no_gaps(write):
    with pytest.raises(LearningError, match="line 5, column 'rings': the value is missing"):
        read_file(write(CLEAN.replace("3.5,3", "3.5,", 1)), None, TREES._replace(schema=()))


def test_stored_samples_follow_another_tasks_levels(people, clinic):
    city = Column("city", "category", ("Bern", "Oslo, N", "Köln"))
    other = clinic._replace(shape=(2,), columns=("city", "weight"), schema=(city, Column("weight")))
    moved = conform(name_labels("kept", to_samples(people, clinic.classes), clinic), other)
    np.testing.assert_array_equal(moved.inputs[:3], [[2, NAN], [NAN, 50], [1, 51.1]])
    assert find_copies(
        Rows(moved.inputs, other.columns, other.schema),
        Rows(people.inputs, clinic.columns, clinic.schema),
    ).all()


def test_a_sample_is_known_again_when_a_column_changes_its_kind():
    names, age = ("smokes", "age"), Column("age")
    plain = Rows(np.array([[1.0, 40], [0, 50]]), names, (Column("smokes", "boolean"), age))
    smokes = Column("smokes", "category", ("former", "no", "yes"))
    later = Rows(np.array([[2.0, 40], [1, 60]]), names, (smokes, age))
    assert find_copies(later, plain).tolist() == [True, False]


CELLS = {
    "f": lambda i: f"{i * 7 % 11}.5",
    "w": lambda i: "xyz"[i % 3],
    "b": lambda i: str(i % 2),
    "i": lambda i: f"p{i}",
}


@pytest.mark.parametrize(
    ("header", "kinds", "label"),
    [
        ("a,sex,Label,b", "fwbf", "Label"),
        ("a,sex,smokes,class", "fwbb", "class"),
        ("code,a,b,kind", "iffw", "kind"),
        ("kind,a,b", "wff", "kind"),
        ("x1,x2,y", "ffb", "y"),
        ("a,sex,b,outcome", "fwfb", None),
        ("outcome,a,sex", "bfw", None),
        ("a,sex,charges", "fwf", None),
        ("won,a,class,alone", "bfwb", None),
        ("survived,a,class", "bfw", None),
        ("label,a,target", "bfb", None),
        ("a,rings,kind", "fbw", "kind"),
        ("a,quality,kind", "fbw", None),
        ("a,b,smokes", "ffb", None),
    ],
)
def test_a_label_is_guessed_only_where_it_cannot_be_wrong(write, header, kinds, label):
    rows = (",".join(CELLS[kind](index) for kind in kinds) for index in range(30))
    path = write("\n".join([header, *rows]))
    if label:
        assert read_file(path, None).label_column == label
    else:
        with pytest.raises(LearningError, match=r"cannot tell which column.*give --label"):
            read_file(path, None)


def test_a_copy_of_the_label_is_named_and_can_be_ignored():
    frame = PEOPLE.assign(well=["yes", "no"] * 12)
    (warning,) = read_frame(frame, "ill").warnings
    assert "'well' only repeats the label" in warning
    raw = read_frame(frame, "7", ignore=["Well", "3"])
    assert raw.columns == ("smokes", "seen", "city") and not raw.warnings
    with pytest.raises(LearningError, match="no column 'wel'; give --ignore one of PatientId"):
        read_frame(frame, "ill", ignore=["wel"])


def label_with(labels):
    return make_dataset(read_array(np.ones((len(labels), 1)), np.array(labels)), 0)


@pytest.mark.parametrize(
    "labels", [MEASURED, MEASURED / 7, MEASURED % 40 + 18, np.arange(200) % 15 / 10]
)
def test_a_continuous_target_is_refused(labels):
    with pytest.raises(LearningError, match="regression"):
        label_with(labels)


@pytest.mark.parametrize(
    ("labels", "last"),
    [
        ([*range(30)] * 3 + [30], "30"),
        ([100 * code for code in range(30)] * 3, "2900"),
        ([0.5, 1.5] * 3, "1.5"),
        (["0.000000000000000000e+00", "1.000000000000000000e+00"] * 3, "1"),
    ],
)
def test_numbers_can_be_classes(labels, last):
    assert label_with(labels).classes[-1] == last


def test_a_class_of_one_or_two_is_named_and_trained_on():
    data = label_with(["a", "b"] * 5 + ["c", "d", "d"])
    assert data.test.labels.tolist() == [0, 1] and data.train.labels[-3:].tolist() == [2, 3, 3]
    assert "class 'c' (1), 'd' (2)" in data.warnings[0]
