"""A table in any common format gives the expected numbers, or an error that names the row and column."""

import json
import random

import numpy as np
import pytest

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error, use_front_end
from lstm_diagrams.inputs.reader import read_input
from lstm_diagrams.inputs.table import TableOptions

X = [[1.5, -2.0], [3.25, 4.0], [0.5, 6.0]]
FORMATS = {
    "plain": "1.5,-2\n3.25,4\n0.5,6",
    "header": "a,b\n1.5,-2\n3.25,4\n0.5,6\n",
    "windows": "\ufeff気温,湿度\r\n1.5,-2\r\n\r\n3.25,4\r\n,\r\n0.5,6\r\n\r\n",
    "tabs": "a\tb c\n1.5\t-2\n3.25\t4\n0.5\t6\n",
    "spaces": "   a    b\n 1.5   -2 \n3.25    4\n 0.5\t6\n",
    "spaces and decimal commas": "1,5 -2\n3,25 4\n0,5 6\n",
    "savetxt": "# a b\n1.5e+00 -2.0e+00\n3.25e+00 4.0e+00\n5.0e-01 6.0e+00\n",
    "index": ",a,b\n0,1.5,-2\n1,3.25,4\n2,0.5,6\n",
    "index and numbered columns": ",0,1\n0,1.5,-2\n1,3.25,4\n2,0.5,6\n",
    "index saved twice": ",Unnamed: 0,a,b\n0,0,1.5,-2\n1,1,3.25,4\n2,2,0.5,6\n",
    "row names of R": '"a" "b"\n"1" 1.5 -2\n"2" 3.25 4\n"3" 0.5 6\n',
    "counter": "t,a,b\n0.0,1.5,-2\n0.1,3.25,4\n0.2,0.5,6\n",
    "title": "Sensor 7, spring; raw\nExported,2024\n\na,b\n1.5,-2\n3.25,4\n0.5,6\n",
    "padded title": "Run 7,\n,\na,b\n1.5,-2\n3.25,4\n0.5,6\n",
    "title alone": "My data\n1.5,-2\n3.25,4\n0.5,6\n",
    "semicolons": "a;b\n1,5;-2\n3,25;4\n0,5;6\n",
    "declared": "sep=;\na;b\n1,5;-2\n3,25;4\n0,5;6\n",
    "quotes": '"a, first","b"\n"1,5","-2"\n"3,25","4"\n"0,5","6"\n',
    "trailing": "a,b,\n1.5, -2,\n3.25, 4,\n0.5, 6,\n",
    "full width": "ａ，ｂ\n１．５，−２\n３．２５，＋４\n０．５，６\n",
    "text column": "a,city,b,\n1.5,Oslo,-2\n3.25,Rome,4\n0.5,,6\n",
    "totals": "day,a,b\n2024-01-01,1.5,-2\n2024-01-02,3.25,4\n2024-01-03,0.5,6\n合計,5.25,8\nMean:,1.75,2.67\n",
    "total as a category": "kind,a,b\npart,1.5,-2\ntotal,3.25,4\ntotal,0.5,6\n",
    "fenced": "```csv\na,b\n1.5,-2\n3.25,4\n0.5,6\n```\n",
    "dates and no header": "2024-01-01,1.5,-2\n2024-01-02,3.25,4\n2024-01-03,0.5,6\n",
    "date and time": "when a b\n2024-01-01 10:00 1.5 -2\n2024-01-01 11:00 3.25 4\n2024-01-01 12:00 0.5 6\n",
}


@pytest.fixture(autouse=True)
def use_command_line_spelling():
    with use_front_end("command"):
        yield


@pytest.fixture
def read_table(tmp_path):
    def write_and_read(text, width=None, name="x.csv", **options):
        (tmp_path / name).write_bytes(text.encode())
        return read_input(str(tmp_path / name), TableOptions(**options), width)

    return write_and_read


@pytest.mark.parametrize("format_name", FORMATS)
def test_table_formats_parse_to_identical_values(read_table, format_name):
    assert read_table(FORMATS[format_name], 2).x.tolist() == X
    if format_name != "row names of R":  # only the model's width distinguishes its names from a title
        assert read_table(FORMATS[format_name]).x.tolist() == X


@pytest.mark.parametrize(
    "date",
    [
        "2024-03-05",
        "2024/3/5",
        "05.03.2024",
        "3/5/24",
        "2024-03",
        "2024-03-05T10:20:30.5Z",
        "2024-03-05 10:20:30+09:00",
        "5-Mar-24",
        "Mar-24",
        "March 5, 2024",
        "Tue, 5 Mar 2024 10:20:30 GMT",
        "3/5/2024 1:05 PM",
        "10:20",
        "2024年3月5日",
        "2024년 3월 5일",
        "2024. 3. 5.",
        "2024Q1",
        "20240305T102030",
        "２０２４／３／５",
        "2024-03-05 오후 3:00",
    ],
)
def test_dates_are_used_as_step_labels(read_table, date):
    sequence = read_table(f'when,a\n"{date}",1\n"{date}",2\n')
    assert (sequence.x.tolist(), tuple(sequence.labels)) == ([[1], [2]], (date, date))
    assert "'when'" in sequence.notes[0]


def test_compact_dates_are_used_as_step_labels(read_table):
    assert tuple(read_table("Date,a\n20240305,1\n20240306,2\n").labels) == ("20240305", "20240306")


def test_counter_column_is_a_feature_if_the_width_requires_it(read_table):
    assert read_table("t,a\n1,5\n2,6\n", 2).x.tolist() == [[1, 5], [2, 6]]


def test_columns_are_selected_in_the_requested_order(read_table):
    sequence = read_table("day,Open,Close,Sparse\n2024-01-01,1,2,\n2024-01-02,3,4,5\n", 2, columns=("CLOSE", "ｏpen"))
    assert (sequence.x.tolist(), tuple(sequence.labels)) == ([[2, 1], [4, 3]], ("2024-01-01", "2024-01-02"))
    assert "'Sparse'" in sequence.notes[0]
    assert read_table("1,2,3\n4,5,6\n", columns=("3", "1")).x.tolist() == [[3, 1], [6, 4]]
    assert read_table("a,b\nm,kg\n1,2\n", columns=("b",)).x.tolist() == [[2]]
    assert read_table("0,1\n0.5,1.5\n", columns=("0", "1")).x.tolist() == [[0.5, 1.5]]
    with pytest.raises(Error, match="Did you mean 'Close'"):
        read_table("Open,Close\n1,2\n", columns=("clse",))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a;b\n1.234,5;1.000\n2,5;3\n", [[1234.5, 1000], [2.5, 3]]),
        ('a,b\n"1,234.5","1,000"\n2.5,3\n', [[1234.5, 1000], [2.5, 3]]),
        ("a;b\n1 234,5;1,125\n", [[1234.5, 1.125]]),
        ("a;b\n1.125;2.250\n", [[1.125, 2.25]]),
        ("value\n1,5\n2\n-0,25\n", [[1.5], [2], [-0.25]]),
        ("1,2,3\n", [[1], [2], [3]]),
    ],
)
def test_decimal_and_thousands_separators_are_inferred(read_table, text, expected):
    assert read_table(text, len(expected[0])).x.tolist() == expected


@pytest.mark.parametrize(
    ("text", "width", "message"),
    [
        ("a,b\n1,2\n3,\n5,6\n", None, r"row 3, column 2 \('b'\): a value is missing"),
        ("a,b\n\n1,2\nNaN,4\n", None, r"row 4, column 1 \('a'\): a value is missing"),
        ("1,\n3,4\n5,6\n", None, "row 1, column 2: a value is missing"),
        (",2\n3,4\n5,6\n", None, "row 1, column 1: a value is missing"),
        ("7\n3,4\n5,6\n", None, "row 1, column 2: a value is missing"),
        ("NA,NA\n3,4\n5,6\n", None, "row 1, column 1: a value is missing"),
        ("#N/A,#N/A\n3,4\n5,6\n", None, "row 1, column 1: a value is missing"),
        ("a,b\n1,NaN\n2,NaN\n", None, "row 2, column 2 .*missing"),
        ('a\n1\n""\n2\n', None, "row 3, column 1 .*missing"),
        ("1O,2\n3,4\n5,6\n", None, "row 1, column 1: '1O' is not a number"),
        ("a,b\n1,2\n3,inf\n", None, "row 3, column 2 .*not a finite number"),
        ("a,b\n1,2\n3,4\nEnd,6\n", None, "row 4, column 1 .*'End' is not a number"),
        ("a,b\n1,5%\n2,6%\n", None, "row 2, column 2 .*'5%' is not a number"),
        ("a,b\n1,2\n3,4,5\n6,7\n", None, "row 3, column 3: the row has 3 values"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", None, "row 2, column 3: the row has 4 values"),
        ("a,b,c\n1,2,3\n", 2, "row 2, column 3 .*takes 2 features.*--columns"),
        ("date,a\n2024-01-01,1\n", 2, "takes 2 features.*Left out column 1"),
        ("1,5\n2,5\n", 1, "decimal commas"),
        ("value\n1,5\n2,5\n", None, "decimal comma"),
        ("a\tb\n1,234\t2\n", None, "row 2, column 1 .*ambiguous"),
        ("a;b\n1.234;2\n987;3\n", None, "row 2, column 1 .*ambiguous"),
        ("a;b\n1.5;2\n2,5;3\n", None, "mixes decimal points"),
        ("0,1\n0.84,0.54\n", None, "may be a header or the first step"),
        ("a,b\n", None, "no rows of numbers"),
        ("", None, "no rows of numbers"),
    ],
)
def test_errors_name_the_row_and_column(read_table, text, width, message):
    with pytest.raises(Error, match=message):
        read_table(text, width)


def test_skipped_rows_and_columns_are_reported(read_table):
    notes = " ".join(read_table("My data\n,a,city\n0,1,Oslo\n\n1,2,Rome\n").notes)
    assert all(part in notes for part in ("'My data'", "an index", "'city'", "1 empty"))


@pytest.mark.parametrize(
    "value",
    [
        X,
        [X],
        {"x": X},
        [["a", "b"], *X],
        [{"a": a, "b": b, "day": "2024-01-01"} for a, b in X],
        {"a": [1.5, 3.25, 0.5], "b": [-2, 4, 6]},
        {"a": {"0": 1.5, "1": 3.25, "2": 0.5}, "b": {"0": -2, "1": 4, "2": 6}},
        {"columns": ["a", "b"], "index": [0, 1, 2], "data": X},
    ],
)
def test_json_file_and_equivalent_python_value_parse_identically(read_table, value):
    assert read_table(json.dumps(value), 2, "x.json").x.tolist() == X
    assert read_input(value, TableOptions(), 2).x.tolist() == X


@pytest.mark.parametrize(
    "text",
    [
        "3,-1,0; 4,.5,0",
        "3 -1 0;4 0.5 0;",
        "[[3, -1, 0],\n [4, 5e-1, 0]]",
        "(3,-1,0) (4,0.5,0)",
        "[3 -1 0; 4 0.5 0]",
        "３，−１，０；　４、０．５、０",
        "3,-1,0\n4,0.5,0",
    ],
)
def test_inline_numbers_are_parsed(text):
    assert read_input(text, TableOptions(), 3).x.tolist() == [[3, -1, 0], [4, 0.5, 0]]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("3,,0", "row 1, column 2: a value is missing"),
        ("3,1,0; 4,x,0", "row 2, column 2: 'x' is not a number"),
        ("3,1,0; 4,1", "row 2, column 3: a value is missing"),
        ("3,1; 4,1", "column 3: the model takes 3"),
        ("[[3,1,0]", "brackets"),
        ("2024.csv", "no such file"),
        ("data", "no such file"),
        ("2024/data", "no such file"),
        ("2024_data", "no such file"),
        ("", "no numbers"),
        ([[1, 2, 3], [4, None, 6]], "row 2, column 2: a value is missing"),
        (np.array([[1, 2, 3], [4, np.nan, 6]]), "row 2, column 2: a value is missing"),
        (np.ma.masked_equal([[1, 2, 3]], 2), "row 1, column 2: a value is missing"),
        (np.ones((2, 3), complex), "real numbers"),
        (np.ones((3, 5)), "transpose"),
        (np.ones((2, 4, 3)), "--sample"),
        (np.broadcast_to(1.0, (10**12, 3)), "limit"),
        (object(), "not a sequence of numbers"),
    ],
)
def test_invalid_values_are_rejected(value, message):
    with pytest.raises(Error, match=message):
        read_input(value, TableOptions(), 3)


def test_arrays_are_read_as_batches_or_series():
    batch = np.arange(24.0).reshape(2, 4, 3)
    assert np.array_equal(read_input(batch, TableOptions(sample=-1), 3).x, batch[1])
    assert np.array_equal(read_input(batch[:1], TableOptions(), 3).x, batch[0])
    assert np.array_equal(read_input(batch[0][:, None], TableOptions(), 3).x, batch[0])
    assert read_input([1, 2, 3], TableOptions(), 1).x.shape == read_input("1,2,3", TableOptions(), 1).x.shape == (3, 1)
    assert read_input([1, 2, 3], TableOptions(), 3).x.shape == (1, 3)
    for array in (batch, batch[0]):
        with pytest.raises(Error, match="--sample 2"):
            read_input(array, TableOptions(sample=2), 3)


def test_npy_files_are_read(tmp_path):
    path = tmp_path / "x.npy"
    np.save(path, np.asfortranarray(np.array(X, ">f4")))
    assert read_input(path, TableOptions(), 2).x.tolist() == X
    np.save(path, np.ones((600_000, 2), np.float32))
    assert not read_input(path, TableOptions(), 2).x.flags.owndata
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(Error, match="truncated"):
        read_input(path, TableOptions(), 2)
    np.save(path, np.array([{}], object))
    with pytest.raises(Error, match="pickled"):
        read_input(path, TableOptions(), 2)


def test_torch_tensors_are_converted():
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(X, dtype=torch.bfloat16, requires_grad=True)
    assert (
        read_input(tensor, TableOptions(), 2).x.tolist() == read_input(list(tensor), TableOptions(), 2).x.tolist() == X
    )


def test_pandas_frames_are_converted():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(X, columns=["a", "b"], index=pandas.date_range("2024-01-01", periods=3)).assign(c="text")
    sequence = read_input(frame, TableOptions(), 2)
    assert (sequence.x.tolist(), sequence.labels[0]) == (X, "2024-01-01")
    assert tuple(read_input(frame.reset_index(), TableOptions(), 2).labels) == tuple(sequence.labels)
    assert read_input(frame["b"], TableOptions(), 1).x.tolist() == [[-2], [4], [6]]


def test_input_above_a_limit_is_rejected(read_table, monkeypatch):
    with pytest.raises(Error, match="limit"):
        read_table("1," * (limits.WIDTH + 1))
    with pytest.raises(Error, match="limit"):
        read_table("a," * 50_000 + "\n" + "1,1\n" * 1000)
    with pytest.raises(Error, match="row 1, column 3: the row has 50000 values"):
        read_table("1," * 50_000 + "\n" + "1,1\n" * 1000)
    monkeypatch.setattr(limits, "TABLE_BYTES", 10)
    with pytest.raises(Error, match="limit"):
        read_table("1,2\n" * 3)


def test_corrupt_field_never_drops_a_row_or_column(read_table):
    rng = random.Random(0)
    for _ in range(300):
        rows = [[f"{rng.uniform(-9, 9):.2f}" for _ in range(3)] for _ in range(4)]
        row, column = rng.randrange(4), rng.randrange(3)
        rows[row][column] = rng.choice(["", "NaN", "x", "1.2.3", "#DIV/0!", "5kg", "1_0", "-"])
        header, delimiter = [["a", "b", "c"]] * rng.randrange(2), rng.choice(",;\t")
        with pytest.raises(Error, match=f"row {row + 1 + len(header)}, column {column + 1}"):
            read_table("\n".join(map(delimiter.join, header + rows)))


def test_random_inline_numbers_round_trip():
    rng = random.Random(2)
    for _ in range(300):
        width, steps = rng.randint(1, 4), rng.randint(1, 4)
        rows = [[round(rng.gauss(0, 1), 2) * 10.0 ** rng.randint(-9, 9) for _ in range(width)] for _ in range(steps)]
        delimiter, terminator = rng.choice([",", ", ", " ", "，", "、"]), rng.choice([";", " ; ", "\n", "；"])
        for text in (
            terminator.join(delimiter.join(map(repr, row)) for row in rows),
            repr(rows),
            json.dumps(rows, indent=1),
        ):
            assert read_input(text, TableOptions(), width).x.tolist() == rows, text


def test_fuzzed_inline_numbers_parse_or_raise_error():
    rng = random.Random(3)
    for _ in range(2000):
        text = "".join(
            rng.choices([*"0123,,;; .-+e[]()\n'_９²−", "nan", "inf", "1e999", "9" * 400], k=rng.randint(0, 9))
        )
        try:
            x = read_input(text, TableOptions(), None).x
        except Error:
            continue
        assert x.ndim == 2 and x.size and np.isfinite(x).all()


def test_fuzzed_input_parses_or_raises_error(read_table):
    rng = random.Random(1)
    samples = [*FORMATS.values(), json.dumps(X), json.dumps({"a": {"0": 1}, "b": [{"c": 2}]}), "3,1,0; 4,1,0"]
    for _ in range(1500):
        text = list(rng.choice(samples))
        for _ in range(rng.randint(1, 4)):
            start = rng.randrange(len(text) + 1)
            text[start : start + rng.randrange(4)] = rng.choice([*',;\t\n "#.-e[]{}0９²\0', "", "1e999", "null"])
        text, width = "".join(text), rng.choice([None, 1, 2])
        for name in ("x.csv", "x.json", None):
            try:
                x = (read_table(text, width, name) if name else read_input(text, TableOptions(), width)).x
            except Error:
                continue
            assert x.size and np.isfinite(x).all() and x.shape[1] == (width or x.shape[1])
