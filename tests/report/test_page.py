import numpy as np
import pandas as pd
import pytest

from rainmap.core.grid import lattice_box
from rainmap.report.figures import Classes, Scale, draw_map, drawing, to_png
from rainmap.report.page import Facts, Heading, Highlights, Note, Page, PageTable, Picture, Section

MARKUP = '"><script>alert(1)</script>'


def test_text_stays_text_in_every_block():
    blocks = [
        MARKUP,
        Heading(MARKUP),
        Note(MARKUP, points=[MARKUP]),
        Facts({MARKUP: MARKUP}),
        Highlights({MARKUP: MARKUP}, MARKUP),
        PageTable(pd.DataFrame({MARKUP: [MARKUP]}), MARKUP),
        Picture(b"", MARKUP),
    ]
    html = Page(MARKUP, MARKUP, [Section(MARKUP, blocks)]).html()
    assert "<script" not in html
    assert html.count("&lt;script&gt;") == 18


def test_a_missing_value_is_blank_and_groups_are_named_once():
    frame = pd.DataFrame({"a": ["x", "x", "y"], "b": ["p", "q", "q"], "n": [1234.5, np.nan, 0]})
    table = PageTable(frame, grouped_by=2)
    assert [row[2] for row in table.rows()] == ["1,234.50", "", "0.00"]
    assert table.repeated() == [0, 1, 0]


@pytest.mark.parametrize("simulated", [True, False])
def test_simulated_pages_say_so(simulated):
    assert ("SIMULATED" in Page("t", "s", [], simulated=simulated).html()) == simulated


def test_a_name_with_dollars_is_not_taken_as_mathematics():
    with drawing(2, 2) as figure:
        figure.add_subplot().set_title(r"$\farm{ $")
    assert to_png(figure).startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "key",
    [
        Classes([(0, "dry", "#ffffff"), (1, "rain", "#0000ff")]),
        Scale("mm", ["#00ff00", "#0000ff"], 0.5, 1, below="#ffffff"),
    ],
)
def test_a_map_is_north_up_with_nodata_in_grey(key):
    with drawing(3, 3) as figure:
        axes = figure.add_subplot()
        draw_map(axes, np.array([[0, 1], [np.nan, 0]]), lattice_box((-2, 8, 0, 10), 1), key)
        figure.canvas.draw()
    pixels = np.asarray(figure.canvas.buffer_rgba())[::-1]

    def colour_at(lon, lat):
        x, y = axes.transData.transform((lon, lat)).astype(int)
        return bytes(pixels[y, x, :3]).hex()

    assert [colour_at(-0.5, 9.5), colour_at(-1.5, 8.5), colour_at(-0.5, 8.5)] == [
        "0000ff",
        "9a9a9a",
        "ffffff",
    ]
