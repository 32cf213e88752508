"""Time reading a 100 MB CSV file, and rejecting one whose last row is invalid."""

import os
import sys

import numpy as np
from timing import format_cost, format_target, measure_process, print_table

FILE_BYTES = 100_000_000
MAX_SECONDS, MAX_MEGABYTES = 4, 500
# Column count, whether the rows are dated, delimiter and decimal mark.
FORMATS = {
    "8 columns, no header": (8, False, ",", "."),
    "Header, dates and 2 columns": (2, True, ",", "."),
    "Header, dates and 8 columns, decimal commas": (8, True, ";", ","),
    "Header, dates and 10,000 columns": (10_000, True, ",", "."),
}
READ_PROGRAM = """
import sys
from lstm_diagrams.common.errors import Error
from lstm_diagrams.inputs.reader import read_input
from lstm_diagrams.inputs.table import TableOptions
try:
    read_input("table.csv", TableOptions(), None)
except Error as error:
    assert sys.argv[1] == "invalid" and "is not a number" in str(error), error
else:
    assert sys.argv[1] == "valid"
"""


def write_table(column_count, is_dated, delimiter, decimal_mark):
    values = np.random.default_rng(0).normal(size=(100_000 // column_count, column_count))
    rows = [delimiter.join(f"{value:.5f}" for value in row).replace(".", decimal_mark) for row in values.tolist()]
    start = np.datetime64("2000-01-01T00:00")
    with open("table.csv", "w", encoding="utf-8") as file:
        if is_dated:
            print("日時", *(f"x{column}" for column in range(column_count)), sep=delimiter, file=file)
        while file.tell() < FILE_BYTES:
            dates, start = start + np.arange(len(rows)), start + len(rows)
            lines = map(delimiter.join, zip(dates.astype(str).tolist(), rows, strict=True)) if is_dated else rows
            print("\n".join(lines), file=file)


def main():
    rows = []
    for name, table_format in FORMATS.items():
        write_table(*table_format)
        costs = [measure_process(sys.executable, "-c", READ_PROGRAM, "valid")]
        with open("table.csv", "r+b") as file:
            file.seek(-2, os.SEEK_END)
            file.write(b"x")
        costs.append(measure_process(sys.executable, "-c", READ_PROGRAM, "invalid"))
        is_met = all(cost.seconds < MAX_SECONDS and cost.megabytes < MAX_MEGABYTES for cost in costs)
        rows.append([name, *map(format_cost, costs), format_target(f"{MAX_SECONDS} s, {MAX_MEGABYTES} MB", is_met)])
    print_table(["100 MB CSV", "Read", "Reject the last row", "Target"], rows)
