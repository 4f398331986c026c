"""The page, around the sections that show maps or stations."""

from collections.abc import Mapping, Sequence

import xarray as xr

from rainmap.products.season import summary
from rainmap.products.season.analysis import Analysis
from rainmap.report.page import Block, Facts, Note, Page, Section

_STATES = {
    "ScanResult": "The date is the same whatever fell in any gaps.",
    "Provisional": "A wet spell has not failed so far, but it may yet be a false start.",
    "Not yet": "There is none so far, and the search is still open.",
    "No onset, no cessation": "The search is over, and no day met the rule.",
    "Too much missing": "Rain in a gap could change the answer, so only its bounds are given.",
    "Withheld": "The rule cannot be trusted here. The reason is at the top of the page.",
}


def build_page(
    analysis: Analysis,
    datasets: Mapping[str, xr.Dataset],
    findings: Sequence[Block],
    sections: Sequence[Section],
) -> Page:
    source = analysis.source
    notes = [Note(text, warning=True) for text in summary.warnings(analysis, datasets)]
    return Page(
        summary.title(analysis).removeprefix("SIMULATED: "),  # the template marks that itself
        summary.span_in_words(analysis.spans["overall"][0]),
        [
            Section("Season dates", [*notes, *findings]),
            *sections,
            Section("Rules", [Facts(source.facts | analysis.rule.in_words())]),
            Section("States", [Facts(_STATES)]),
        ],
        simulated=source.simulated,
    )
