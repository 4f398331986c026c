import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from rainmap.core.errors import UnreadableFileError
from rainmap.rain.tables import reader
from rainmap.rain.tables.reader import read_table
from rainmap.rain.tables.table import parse_numbers, write_csv
from tests.support.gauge_files import save


def test_titles_units_and_footnotes_are_set_apart(tmp_path):
    lines = [
        "Time zone,UTC",
        "",
        "time,rain",
        "TS,mm",
        "2020-08-12,1",
        "",
        "2020-08-13,2",
        "* = est.",
    ]
    table = read_table(save(tmp_path, lines), ["time"])
    assert (table.preamble, table.heading("rain")) == (("Time zone UTC",), "rain mm")
    assert (table.cells.index.tolist(), table.text("rain").tolist()) == ([5, 7], ["1", "2"])


def test_tabs_that_only_line_headings_up(tmp_path):
    lines = ["date\t\train\tevap", "\t\tmm\tin", "2020-08-12\t1\t7", "2020-08-13\t2\t7"]
    table = read_table(save(tmp_path, lines), ["date"])
    assert (table.heading("rain"), table.text("rain").tolist()) == ("rain mm", ["1", "2"])


def test_a_name_that_holds_a_header_word_is_data(tmp_path):
    lines = ["site,year,month,day,rain", "Wa,2020,8,1,0", "Wa Day School,2020,8,1,3"]
    assert len(read_table(save(tmp_path, lines), ["day"])) == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no rows under a header"),
        (b"site,rain\n", "no rows under a header"),
        (b"\x89HDF\0\0\1", "is not text or a workbook"),
        (b"PK\3\4cut short", "damaged or cut short"),
        (b"day rain temp\n1 0 20\n2 21\n", "line 3 has 2 cells between spaces"),
        (b"site,rain\nWa,1\nWa,1,5\n", "line 3 has more cells than the header"),
        (b"site,rain\n" + b"Wa,1\n" * 300 + b"Wa,1,5,6\n", "broken row"),
        (b'site,rain\nWa,1\n"Wa,2\n', "broken row"),
    ],
)
def test_broken_text_is_refused(tmp_path, content, message):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(UnreadableFileError, match=message):
        read_table(tmp_path / "a.csv")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings(tmp_path, encoding):
    (tmp_path / "a.csv").write_text('"Estação",lat\n' + "Wa,1\n" * 9000 + "Bolé,9°24'N\n", encoding)
    table = read_table(tmp_path / "a.csv")
    assert (table.columns, [*table.cells.iloc[-1]]) == (["Estação", "lat"], ["Bolé", "9°24'N"])


def test_a_workbook_with_notes_a_hidden_sheet_and_ragged_rows(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    book.active.append(["Exported on 2020-09-01"])
    for title, value in (("old", 9), ("data", 1.5)):
        sheet = book.create_sheet(title)
        for row in (["site", "rain"], ["Wa", value], [], ["Bole"], ["Yendi", 0]):
            sheet.append(row)
    book["old"].sheet_state = "hidden"
    book.save(tmp_path / "a.xlsx")
    np.testing.assert_equal(
        parse_numbers(read_table(tmp_path / "a.xlsx"), "rain"), [1.5, np.nan, 0]
    )


def test_a_workbook_that_unpacks_beyond_the_limit_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w") as archive:
        archive.writestr("sheet.xml", "x")
        archive.filelist[0].file_size = reader.MOST_BYTES + 1
    with pytest.raises(UnreadableFileError, match="more than 2 GB"):
        read_table(tmp_path / "a.xlsx")


@pytest.mark.parametrize(
    ("separator", "cells", "expected"),
    [
        (";", ["1,234", "0,5", "n/a"], [1.234, 0.5, np.nan]),
        (",", ['"0,5"', "2", "#DIV/0!"], [0.5, 2, np.nan]),
        (",", ['"1,234.5"', "\u22121", "1e1"], [1234.5, -1, 10]),
        (";", ["1.234,5", "inf", "-"], [1234.5, np.nan, np.nan]),
    ],
)
def test_numbers(tmp_path, separator, cells, expected):
    table = read_table(save(tmp_path, [f"a{separator}b", *(f"1{separator}{c}" for c in cells)]))
    np.testing.assert_equal(parse_numbers(table, "b"), expected)


@pytest.mark.parametrize(
    ("cell", "message"), [('"1,234"', "decimal mark or a thousands"), ("2 in", "not a number")]
)
def test_doubtful_numbers_name_their_line(tmp_path, cell, message):
    table = read_table(save(tmp_path, ["a,b", "1,2", f"1,{cell}"]))
    with pytest.raises(UnreadableFileError, match=f"line 3 has .*{message}"):
        parse_numbers(table, "b", unit="mm")


def test_written_text_is_no_formula_and_reads_back(tmp_path):
    start = pd.to_datetime(["2020-08-12 03:00", None])
    frame = pd.DataFrame({"name": ["=1+1", "@Wa"], "start": start, "mm": [-1.5, np.nan]})
    write_csv([frame[:1], frame[1:]], tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text().splitlines() == [
        "name,start,mm",
        "'=1+1,2020-08-12T03:00:00Z,-1.5",
        "'@Wa,,",
    ]
    assert read_table(tmp_path / "a.csv").text("name").tolist() == ["=1+1", "@Wa"]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = save(tmp_path, ["old"])
    with pytest.raises(ValueError, match="columns changed"):
        write_csv([pd.DataFrame({"a": [1]}), pd.DataFrame({"b": [1]})], path)
    assert ([*tmp_path.iterdir()], path.read_text()) == ([path], "old\n")
