"""--rows, --decimal, --encoding and --scaler, the files that need them, and the hints that name them."""

import datetime
import random
import re
import wave
from pathlib import Path

import numpy as np
import pytest

from lstm_diagrams.common.errors import Error, use_front_end
from lstm_diagrams.common.option_validation import validate_options
from lstm_diagrams.importers.subjects import open_subject
from lstm_diagrams.inputs import table
from lstm_diagrams.inputs.reader import read_input

TABLES = Path(__file__).parents[1] / "tables"


def run_trace(subject, **options):
    return open_subject(subject, validate_options("trace", options)).trace


def read_features(value, **options):
    return run_trace("gru", input=value, **options)["x"].tolist()


def read_sequence(value, **options):
    return read_input(value, table.TableOptions(**options), None)


@pytest.fixture(autouse=True)
def use_command_line_spelling():
    with use_front_end("command"):
        yield


@pytest.fixture
def write_file(tmp_path):
    def write_file(text, encoding="utf-8", name="x.csv"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write_file


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("std.csv", {}, [[1, 2], [3, 4], [5, 6]]),
        ("subtotal.csv", {}, [[1, 2], [3, 4], [5, 6], [5, 6]]),
        ("subtotal.csv", {"rows": "1:3"}, [[3, 4], [5, 6]]),
        ("footer.csv", {}, [[10], [12], [15]]),
        ("yyyymmdd.csv", {}, [[2, 20], [3, 30], [4, 40]]),
        ("gaps.csv", {"columns": "dust", "rows": "2:5"}, [[12], [15], [14]]),
        ("comma.csv", {"columns": "Sales, net"}, [[1], [3]]),
        ("comma.csv", {"columns": "b,Sales, net"}, [[2, 1], [4, 3]]),
        ("percent_header.csv", {}, [[1, 2, 3], [4, 5, 6]]),
        ("hashtags.csv", {}, [[1], [2], [3], [4]]),
        ("sjis.csv", {}, [[3.2, 0.5], [2.8, 1.5]]),
        ("sjis.csv", {"encoding": "shift_jis", "columns": "雨量"}, [[0.5], [1.5]]),
        ("latin1.csv", {}, [[1.5, 0], [2.5, 3]]),
    ],
)
def test_table_fixtures_parse_to_expected_values(name, options, expected):
    assert read_features(TABLES / name, **options) == expected


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        (TABLES / "pd_series.csv", {}, [[0.5, 0.7, 0.9], [0, 0.5, 0.7, 0.9]]),
        (TABLES / "pd_series.csv", {"rows": ":9"}, [[0.5, 0.7, 0.9], [0, 0.5, 0.7, 0.9]]),
        (TABLES / "de_thousand.tsv", {}, [[1.234, 987, 1.98], [1234, 987, 1980]]),
        (TABLES / "newest_first.csv", {}, [[2, 3, 4], [4, 3, 2]]),
        (TABLES / "newest_first.csv", {"rows": ":2"}, [[3, 4], [4, 3]]),
        (TABLES / "newest_first.csv", {"rows": "1:"}, [[2, 3], [3, 2]]),
        ("year,a\n2024,1\n2023,2\n", {}, [[2, 1], [1, 2]]),
        ("d,a\n02/01/2024,1\n31/12/2023,2\n", {}, [[2, 1], [1, 2]]),
        ('d,a\n"Feb 1, 2024",1\n"Jan 9, 2024",2\n', {}, [[2, 1], [1, 2]]),
        ("d,t,a\n2024-01-01,1:00 PM,1\n2024-01-01,11:00 AM,2\n", {}, [[2, 1], [1, 2]]),
        ("city,a\nOslo,1\nRome,3\nMean,2\nStd,1\n", {}, [[1, 3], [1, 3, 2, 1]]),
        ("value\n1,5\n2,5\n", {}, [[1, 2], [1.5, 2.5]]),
        ("0,1\n0.5,1.5\n", {}, [[0.5], [0, 0.5]]),
    ],
)
def test_each_option_in_a_hint_resolves_the_ambiguity(write_file, content, options, expected):
    path = content if isinstance(content, Path) else write_file(content)
    with pytest.raises(Error) as error:
        read_features(path, **options)
    hints = re.findall(r"--(rows|decimal) (\S+)", str(error.value))
    assert [[row[0] for row in read_features(path, **{name: value})] for name, value in hints] == expected


@pytest.mark.parametrize(
    "dates",
    [
        ("12/01/2024", "01/02/2024", "02/02/2024"),
        ("12/31/23", "01/01/24", "01/02/24"),
        ("23:00", "00:00", "01:00"),
        ("Nov", "Dec", "Jan"),
        ("Dec 2023", "Jan 2024", "Feb 2024"),
        ("12/2023", "01/2024"),
        ("1/1/2024 11:00 AM", "1/1/2024 12:00 PM", "1/1/2024 1:00 PM"),
    ],
)
def test_ascending_dates_are_accepted(write_file, dates):
    assert tuple(read_sequence(write_file("d,a\n" + "".join(f"{date},1\n" for date in dates))).labels) == dates


@pytest.mark.parametrize("date", ["2024-01-0x", "2O24-01-02", "2024-13-02", "2024-02-30", "202401-02", "", "NaT"])
def test_mistyped_date_is_an_error_unless_its_row_is_excluded(write_file, date):
    path = write_file(f"d,a\n2024-01-01,1\n{date},2\n2024-03-03,3\n2024-03-04,4\n")
    with pytest.raises(Error, match=r"row 3, column 1 .*date.*--rows"):
        read_features(path)
    assert read_features(path, rows="2:") == [[3], [4]]


def test_rows_labelled_with_words_are_reported(write_file):
    sequence = read_sequence(write_file("d,a\n2024-01-01,1\nQ1 insgesamt,1\n2024-04-01,2\n小計,2\nσ,0\n"))
    assert sequence.x.tolist() == [[1], [2]]
    assert all(label in sequence.notes[0] for label in ("Q1 insgesamt", "小計", "σ"))


@pytest.mark.parametrize("labels", [("May", "Bob", "Jo"), ("1-2", "3-5", "large"), ("2024-01-01", "", "")])
def test_categories_and_sparse_dates_do_not_label_the_steps(write_file, labels):
    sequence = read_sequence(write_file("d,a\n" + "".join(f"{label},1\n" for label in labels)))
    assert (sequence.x.tolist(), sequence.labels) == ([[1]] * 3, None)


def test_serial_dates_are_recognised_by_their_column_name(write_file):
    assert tuple(read_sequence(write_file("Date,a\n45000,1\n45000,2\n")).labels) == ("45000", "45000")


def test_hints_spell_options_for_python():
    with use_front_end("python"), pytest.raises(Error, match='rows="::-1"') as error:
        read_features(TABLES / "newest_first.csv")
    assert error.value.option == "rows"


def test_column_names_and_step_labels_are_returned():
    sequence = read_sequence(TABLES / "yyyymmdd.csv", columns=("close", "open"), rows=slice(1, None))
    assert (sequence.column_names, tuple(sequence.labels)) == (("close", "open"), ("20240103", "20240104"))


def test_ambiguous_column_name_containing_a_comma_is_rejected(write_file):
    path = write_file('a,b,"a, b"\n1,2,3\n')
    with pytest.raises(Error, match="one column or 2"):
        read_features(path, columns="a, b")
    assert read_features(path, columns="3") == [[3]]


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        *[("cp932", "気温"), ("gbk", "温度"), ("big5", "溫度"), ("cp949", "기온"), ("cp1252", "Größe")],
        *[("cp1251", "Температура"), ("euc_jp", "気温"), ("mac_roman", "été"), ("cp1250", "Średnia")],
        *[("utf-8", "気温"), ("utf-8", "m²"), ("utf-8", "°"), ("utf-16", "気温")],
    ],
)
@pytest.mark.parametrize("delimiter", ",;\t")
def test_non_ascii_names_are_printed_only_if_the_encoding_is_known(write_file, encoding, name, delimiter):
    path = write_file(f"{name}\na,{name},b\n1.5,2,3\n4.5,5,6\n".replace(",", delimiter), encoding)
    sequence = read_sequence(path)
    assert sequence.x.tolist() == [[1.5, 2, 3], [4.5, 5, 6]]
    if encoding.startswith("utf"):
        assert sequence.column_names == ("a", name, "b")
    else:
        assert sequence.column_names == ("a", "column 2", "b")
        with pytest.raises(Error, match="--encoding") as error:
            read_sequence(path, columns=("x",))
        assert " ".join([*sequence.notes, str(error.value)]).isascii()
    assert read_sequence(path, encoding=encoding, columns=(name,)).column_names == (name,)


@pytest.mark.parametrize(("encoding", "message"), [("nonsense", "unknown encoding"), ("utf-8", "not valid utf-8")])
def test_invalid_encoding_is_rejected(encoding, message):
    with pytest.raises(Error, match=message):
        read_sequence(TABLES / "sjis.csv", encoding=encoding)


def test_utf16_without_byte_order_mark_is_read_with_the_hinted_encoding(write_file):
    path = write_file("a\n1\n", "utf-16-le")
    with pytest.raises(Error, match="--encoding utf-16-le"):
        read_features(path)
    assert read_features(path, encoding="utf-16-le") == [[1]]


def test_workbook_input_is_loaded(tmp_path):
    workbook = pytest.importorskip("openpyxl").Workbook()
    days = [datetime.date(2024, 1, day) for day in (1, 2)]
    for row in [[], ["Title"], ["日付", "気温", "b"], [days[0], 1.234, 2], [days[1], 987, "#DIV/0!"], ["Total", 988]]:
        workbook.active.append(row)
    workbook.create_sheet("Notes")
    workbook.save(path := tmp_path / "x.xlsx")
    for decimal in (None, ".", ","):
        sequence = read_sequence(path, columns=("気温",), decimal=decimal)
        assert (sequence.x.tolist(), tuple(sequence.labels)) == ([[1.234], [987]], ("2024-01-01", "2024-01-02"))
    assert "2 sheets" in sequence.notes[0]
    with pytest.raises(Error, match=r"row 5, column 3 .*#DIV/0!"):
        read_sequence(path)
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(Error, match="cannot read the workbook"):
        read_sequence(path)


def test_binary_file_error_identifies_the_format(tmp_path):
    with wave.open(str(tmp_path / "x.wav"), "wb") as audio:
        audio.setparams((1, 2, 16_000, 0, "NONE", ""))
        audio.writeframes(random.Random(0).randbytes(4000))
    with pytest.raises(Error, match=r"WAV audio.*\.npy"):
        read_sequence(tmp_path / "x.wav")
    with pytest.raises(Error, match="binary file"):
        read_sequence((tmp_path / "x.wav").rename(tmp_path / "x.csv"))


@pytest.mark.parametrize("scaler", [None, "minmax", "standard"])
@pytest.mark.parametrize("rows", [slice(1, None), slice(None, 0, -1), slice(-4, -1, 2)])
def test_rows_and_scaler_apply_to_every_kind_of_input(write_file, rows, scaler):
    pandas = pytest.importorskip("pandas")
    x = np.random.default_rng(0).normal(50, 9, (6, 3))
    x[0, 0], x[:, 2] = np.nan, 0.1
    selected = x[rows][:, :2]
    expected = {
        None: selected,
        "minmax": (selected - selected.min(0)) / np.ptp(selected, axis=0),
        "standard": (selected - selected.mean(0)) / selected.std(0),
    }[scaler]
    frame = pandas.DataFrame(x, columns=list("abc"))
    for value in (x, x[None], x.tolist(), frame, frame.to_dict("records"), write_file(frame.to_csv())):
        actual = read_sequence(value, rows=rows, scaler=scaler).x
        np.testing.assert_allclose(actual[:, :2], expected, atol=1e-12)
        assert (actual[:, 2] == (0 if scaler else 0.1)).all()
        with pytest.raises(Error, match="selects none"):
            read_sequence(value, rows=slice(9, None))


def test_scaled_prices_reproduce_pytorch():
    trace = run_trace(TABLES / "prices.pt", input=TABLES / "prices.csv", scaler="minmax")
    np.testing.assert_allclose(trace["h"], np.load(TABLES / "prices.expected.npy"), atol=1e-6)


def test_quoted_field_may_span_lines(write_file):
    assert read_features(write_file('"rain\n(mm)",note\n1,"a\n2,b"\n3,"c, "\n4,5" disk\n')) == [[1], [3], [4]]


def test_bulk_and_field_by_field_conversion_agree(write_file, monkeypatch):
    """Small blocks and samples exercise the code paths of a large file."""
    monkeypatch.setattr(table, "_BLOCK_FIELDS", 40)
    rng = random.Random(0)
    for _ in range(60):
        delimiter, decimal_mark = rng.choice([",.", ";,", ";.", "\t,", "\t.", " .", "|."])
        x = [[round(rng.uniform(-999, 999), 2) for _ in range(3)] for _ in range(50)]
        rows = [[f"{value:.2f}".replace(".", decimal_mark) for value in row] for row in x]
        dates = [f"{datetime.date(2024, 1, 1) + datetime.timedelta(day):%d.%m.%Y}" for day in range(50)]
        lines = [delimiter.join([date, *row]) for date, row in zip(dates, rows, strict=True)]
        lines[7] = lines[7].replace("-", "−")
        corrupt_index = rng.randrange(50)
        corrupt_lines = lines.copy()
        corrupt_lines[corrupt_index] += f"{delimiter}1"
        lines.insert(rng.randrange(1, 50), rng.choice(["", "# comment", delimiter.join(["Sum", "1", "2", "3"])]))
        header = delimiter.join("dabc")
        sequence = read_sequence(write_file("\n".join([header, *lines])))
        assert (sequence.x.tolist(), list(sequence.labels)) == (x, dates)
        with pytest.raises(Error, match=f"row {corrupt_index + 2}, column 5"):
            read_sequence(write_file("\n".join([header, *corrupt_lines])))


def test_booleans_are_converted_to_numbers(write_file):
    assert read_features(write_file("a,b\nTrue,1\nFALSE,2\n")) == [[1, 1], [0, 2]]
    with pytest.raises(Error, match="'True5' is not a number"):
        read_features(write_file("a,b\nTrue,1\nTrue5,2\n"))
