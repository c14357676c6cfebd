"""Tables as people save or paste them."""

import random
from datetime import datetime, timedelta

import numpy as np
import pytest

from service.errors import RequestError
from service.fitting.tables import read_table

NAN = float("nan")
T, Y = [0, 1.5, 3], [2.92, -4.25, 1205.5]
ROWS = "0,2.92\n1.5,-4.25\n3,1205.5\n"


def read(data, **options):
    return read_table(data, wanted={"y", "a", "b", "t"}, **options)


def column(cells, delimiter="\t"):
    """A table whose column y holds these cells."""
    return read("\n".join(f"{t}{delimiter}{y}" for t, y in [("t", "y"), *enumerate(cells)]))


def refusal(job):
    with pytest.raises(RequestError) as caught:
        job()
    return caught.value


FORMS = {
    "columns": {"t": T, "y": Y, "unused": {"any": "thing"}},
    "records": [{"t": t, "y (V)": y, "remark": [1]} for t, y in zip(T, Y, strict=True)],
    "numbers in strings": {"t": ["0", 1.5, " 3 "], "y": ["2,92", "-4,25", "1 205,5"]},
    "commas": "t,y\n" + ROWS,
    "byte order mark and CRLF": "\ufefft,y\r\n" + ROWS.replace("\n", "\r\n"),
    "CR": "t,y\r" + ROWS.replace("\n", "\r"),
    "tabs": "t\ty\n" + ROWS.replace(",", "\t"),
    "tabs that align": "t\ty\n0\t\t2.92\n1.5\t\t-4.25\n3\t\t1205.5",
    "commas padded by tabs": "t,\ty\n" + ROWS.replace(",", ",\t"),
    "commas padded by spaces": " t , y \n" + ROWS.replace(",", " , "),
    "semicolons": "t;y\n0;2,92\n1,5;−4,25\n3;1.205,5",
    "Excel's separator line": "sep=;\nt;y\n0;2,92\n1,5;-4,25\n3;1\u00a0205,5",
    "quoted decimal commas": 't,y\n0,"2,92"\n"1,5","-4,25"\n3,"1205,5"',
    "thousands": 't,y\n0,2.92\n1.5,-4.25\n3,"1,205.5"',
    "spaces": "   t      y \n  0   2.92\n  1.5 -4.25 \n3   1205.5",
    "spaces and decimal commas": "t y\n0 2,92\n1,5 -4,25\n3 1205,5",
    "spaces and units": "t (s) y [mV]\n" + ROWS.replace(",", " "),
    "spaces within cells": "Site name   t    y\nNew York   0   2.92\nRome   1.5  -4.25\nSan Luis Rey   3  1205.5",
    "Markdown": "```\n| t | y |\n|:--|---:|\n| 0 | 2.92 |\n| 1.5 | -4.25 |\n| 3 | 1205.5 |\n```",
    "savetxt": "# made on 2026-03-01\n# t y\n" + ROWS.replace(",", " "),
    "savetxt with commas": "# t,y\n" + ROWS,
    "printed by pandas": "     t  y\n0  0  2.92\n1  1.5  -4.25\n2  3  1205.5",
    "write.table": '"t" "y"\n"1" 0 2.92\n"2" 1.5 -4.25\n"3" 3 1205.5',
    "write.table with commas": '"t","y"\n"1",0,2.92\n"2",1.5,-4.25\n"3",3,1205.5',
    "full-width digits": "t,y\n０,２．９２\n1.5,－4.25\n3,1205.5",
    "titles": "Cooling of y against t, run 4,\n\nOperator,Kim\nSamples,3\n,\nt,y\n" + ROWS,
    "many comments": "# y, a, b, t\n" * 500 + "t,y\n" + ROWS,
    "comments among the rows": "t,y\n# warm\n0,2.92\n#1,7\n1.5,-4.25\n3,1205.5\n# end",
    "labels that start with #": "id,t,y\n#1,0,2.92\n#2,1.5,-4.25\n#3,3,1205.5",
    "units": "t,y\ns,mV\n" + ROWS,
    "group names": "Input,Output\nt,y\n" + ROWS,
    "a line break in a heading": '"t\n(s)",y\n' + ROWS,
    "a number as a heading": "t,y,450\n" + ROWS.replace("\n", ",7\n"),
    "blank rows and columns": "t,y,,\n\n0,2.92,,\n  \n1.5,-4.25\n3,1205.5,,,\n,,,\n",
    "a remark in few rows": 't,y,remark\n0,2.92\n1.5,-4.25,"two\nlines; 3"\n3,1205.5',
}


@pytest.mark.parametrize("data", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_columns(data):
    table = read(data)
    assert (table.numbers("t").tolist(), table.numbers("y").tolist()) == (T, Y)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ("", "empty"),
        ("measurements.csv", "put @"),
        ("PK\x03\x04\x14", "workbook"),
        (ROWS, "no header"),
        ("t,y\n", "no rows"),
        ("t,y\n0,2,92\n1,5,4,25", "Row 0 (counting from 0), '0,2,92', has 3 cells"),
        ("t,y\n0,2,92\n1,4,25", "has 3 cells"),
        ("t y z\n1 2 3\n4 6\n7 8 9", "Row 1 (counting from 0), '4 6', has 2 cells"),
        ('t,y,remark\n1,2,ok\n3,4,"\n5,6,"\n7,8,ok', "quote in row 1"),
        ('t,y,remark\n1,2,ok\n3,4,"open\n5,6,ok\n7,8,ok', "quote in row 1"),
        ("site,t,y\nA,1,2\nB,3,4\nTotal,4,6", "Row 2 (counting from 0), 'Total'"),
        ("t,y\n1,2\nt,y\n3,4\n5,6\n7,8", "Row 1 (counting from 0) of column y holds 'y'"),
        ("t,y\n<1,<0.5\n3,4\n5,6", "Row 0 (counting from 0) of column y holds '<0.5'"),
        ("t,y\n0 s,3 mV\n1 s,4 mV", "'3 mV'"),
        ("t,y,y\n1,2,3", "Rename one"),
        ("t,y (in),y (out)\n1,2,3", "Write y_in or y_out"),
        ([[1, 2]], "must be an object"),
        ([], "columns"),
        ({"y": "abc"}, "must be a list"),
        ({"y": []}, "must be a list"),
        ({"y": None}, "must be a list"),
        ({"y": [1, {}]}, "not a number"),
        ({"y": [[1, 2], [3]]}, "list of 2 numbers"),
    ],
)
def test_a_refusal_names_its_cause(data, words):
    assert words in refusal(lambda: read(data).numbers("y")).detail


@pytest.mark.parametrize("cell", ["<0.5", "inf", "1e999", "1_000", "12%", "#DIV/0!", "(5)", "1,2,3", "1 2", "2,5"])
def test_other_text_is_refused_with_its_row_and_column(cell):
    detail = refusal(lambda: column(["1.5", "", "2.5", cell, "7"]).numbers("y")).detail
    assert f"Row 3 (counting from 0) of column y holds {cell!r}" in detail


def test_a_table_too_wide_is_refused_before_it_is_split():
    assert "A line has over" in refusal(lambda: read("t,y\n1,2\n" + "," * 1_100_000)).detail
    assert "20,000 columns" in refusal(lambda: read("t," * 20_001 + "\n1,2")).detail


def test_a_pointer_leads_to_the_cell():
    assert refusal(lambda: read({"y (V)": [1, "x"]}).numbers("y")).pointer == "/data/y (V)/1"
    assert refusal(lambda: read([{"y": 1}, {"y": "x"}]).numbers("y")).pointer == "/data/1/y"


def test_gaps_keep_their_rows():
    np.testing.assert_equal(column(["NA", "", "null", "NaN", "#N/A", "4"]).numbers("y"), [NAN] * 5 + [4])
    np.testing.assert_equal(read("y,t\n#N/A,1\n2,2").numbers("y"), [NAN, 2])
    np.testing.assert_equal(read("site,t,y\nnorth,NA,\nsouth,1,2").numbers("y"), [NAN, 2])
    np.testing.assert_equal(read([{"t": 1}, {"y": None}, {"y": True}]).numbers("y"), [NAN, NAN, 1])


def test_constants_and_matrices_keep_their_shapes():
    table = read({"g": 9.81, "X": [[1, None], None, [3, 4]]})
    assert table.numbers("g").shape == ()
    np.testing.assert_equal(table.numbers("X"), [[1, NAN], [NAN, NAN], [3, 4]])


def test_one_column_may_have_decimal_commas():
    assert read("y\n1,5\n2,25\n3").numbers("y").tolist() == [1.5, 2.25, 3]


def test_headings_become_names():
    table = read("Time (s),dose [mg],Flow rate,[S] (mM),Sepal.Length,450nm,y,y (error),\n" + "1," * 8)
    assert table.names == ["Time", "dose", "Flow_rate", "S", "Sepal_Length", "_450nm", "y", "y_error"]
    assert (table.heading("Time"), table.heading("y")) == ("Time (s)", "y")


@pytest.mark.parametrize(
    ("text", "first", "noted"),
    [
        ("t\ty\n1\t1,250\n2\t2,5", 1.25, False),
        ("t\ty\n1\t1,250\n2\t0,500", 1.25, False),
        ("t\ty\n1\t1,250\n2\t2,500,000", 1250, False),
        ("t\ty\n1.5\t1,250\n2\t2,500", 1250, True),
        ("t\ty\n1,5\t1,250\n2\t2,500", 1.25, False),
        ("t;y\n1,5;1.250\n2;2.500", 1250, True),
        ("y\tsee\n1.250\t1,2\n2.500\tnone", 1.25, False),
        ("t\ty\n1\t1.250\n2\t2.500", 1.25, False),
        ("t,y\n1,1.250\n2,950", 1.25, False),
        ("t;y\n1;1,250\n2;2,500", 1.25, True),
        ("t;y\n1;1.250\n2;2.500", 1.25, True),
    ],
)
def test_the_rest_of_the_table_tells_the_decimal_mark(text, first, noted):
    table = read(text)
    assert (table.numbers("y")[0], bool(table.notes)) == (first, noted)


@pytest.mark.parametrize("cells", [["7", "1,250", "2,500"], ["950", "1.250", "12.500"]])
def test_a_number_that_reads_two_ways_is_refused(cells):
    error = refusal(lambda: column(cells).numbers("y"))
    assert (error.code, error.detail[:5]) == ("ambiguous_number", "Row 1")


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%Y/%m/%d %H:%M",
        "%d/%m/%Y %H:%M:%S",
        "%m/%d/%Y %I:%M:%S %p",
        "%m/%d/%y",
        "%d.%m.%y",
        "%d %b %Y",
        "%d-%b-%y",
        "%d%b%Y",
        "%B %d, %Y",
        "%Y-%m",
        "%b %Y",
        "%Y-%m-%d %H:%M:%S UTC",
    ],
)
def test_dates_count_in_days_from_the_earliest(form):
    generator = random.Random(0)
    cells = [(datetime(2023, 1, 1) + timedelta(generator.uniform(0, 900))).strftime(form) for _ in range(40)]
    moments = [datetime.strptime(cell, form) for cell in cells]
    table = column([*cells, "NA"])
    expected = [(moment - min(moments)) / timedelta(1) for moment in moments]
    np.testing.assert_allclose(table.numbers("y"), [*expected, NAN], rtol=0, atol=1e-10)
    assert f"days from {min(moments):%Y-%m-%d}" in table.notes[0]["detail"]


@pytest.mark.parametrize(
    ("cells", "hours"),
    [
        (["2026-03-29T01:00+01:00", "2026-03-29T03:00+02:00"], [0, 1]),
        (["29.03.2026 01:00 -00:30", "29.03.2026 03:00 +01"], [0, 0.5]),
        (["9:30", "11:00"], [0, 1.5]),
        (["0:00:00", "36:00:00"], [0, 36]),
    ],
)
def test_times_and_zones(cells, hours):
    assert column(cells).numbers("y") * 24 == pytest.approx(hours)


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (["01/01/2026", "01/02/2026"], "'01/02/2026', which may be day/month/year or month/day/year"),
        (["13/01/2026", "01/13/2026"], "no date in the order"),
        (["2026-02-28", "", "2026-02-30"], "Row 2"),
        (["2026-02-28", "soon"], "not a date"),
        (["1/31/65", "1/31/75"], "century"),
        (["23:50", "00:10"], "next day"),
        (["15:00", "45:00"], "no time of day"),
        (["2026-03-01T10:00Z", "2026-03-01T11:00"], "time zone"),
    ],
)
def test_doubtful_dates_are_refused(cells, words):
    assert words in refusal(lambda: column(cells).numbers("y")).detail


def test_date_columns_and_predictions_share_an_origin():
    table = read("t,y,born\n2026-03-05,2026-03-01,1990-01-01\n2026-03-09,2026-03-02,1990-01-01")
    assert (table.numbers("t") - table.numbers("y")).tolist() == [4, 7]
    assert read({"t": ["2026-04-01"]}, origins=table.origins).numbers("t").tolist() == [31]
    assert "numbers in data" in refusal(lambda: read({"t": ["2026-04-01"]}, origins={}).numbers("t")).detail


@pytest.mark.parametrize(
    ("cells", "codes", "labels", "noted"),
    [
        (["Na", " K ", "", "Na", "NA"], [0, 1, -1, 0, -1], ["Na", "K"], False),
        (["é", "e\u0301"], [0, 0], ["é"], False),
        (["10", "0", "0.5", "10"], [0, 1, 2, 0], [10, 0, 0.5], False),
        (["007", "7"], [0, 1], ["007", "7"], False),
        (["1", "1.0"], [0, 0], [1], True),
        (["north", "North"], [0, 1], ["north", "North"], True),
    ],
)
def test_labels_come_in_order_of_first_appearance(cells, codes, labels, noted):
    table = column(cells)
    found = table.labels("y")
    assert (found[0].tolist(), found[1], bool(table.notes)) == (codes, labels, noted)


def test_labels_beside_dates_are_not_read_as_numbers():
    table = read("a,b,T,Y\nnorth,1/2/2026,2026-03-05,2026-03-01\nsouth,1/3/2026,2026-03-09,2026-03-02")
    assert table.numbers("T").tolist() == [4, 8]


def test_a_long_table_reads_back_exactly():
    numbers = np.random.default_rng(0).normal(size=3000) * 10.0 ** np.arange(-15, 15).repeat(100)
    assert column([repr(n).replace(".", ",") for n in numbers.tolist()], ";").numbers("y").tolist() == numbers.tolist()


def test_a_lone_column_has_no_separator_to_tell_its_mark():
    assert refusal(lambda: read("y\n1,250\n2,500").numbers("y")).code == "ambiguous_number"
