"""Putting the report together: the verdict, then the evidence, then how it was reached."""

from collections.abc import Iterator

from rainmap.core.scores import Counts
from rainmap.core.text import counted, format_bounds, joined, listed
from rainmap.report.figures import colour
from rainmap.report.page import Block, Facts, Heading, Highlights, Note, Page, Section
from rainmap.verification.report import charts, maps, tables, words
from rainmap.verification.report.cautions import cautions
from rainmap.verification.report.roebber import performance_diagram
from rainmap.verification.report.verdict import verdict, weaknesses
from rainmap.verification.run import Verification
from rainmap.verification.tally import Tally

_MOST_FILES_NAMED = 20
_GLOSSARY = {
    "CSI": "Critical success index: hits as a share of hits, misses and false alarms together. "
    "Dry spells do not inflate it, as they do accuracy.",
    "POD": "Probability of detection: the share of observed rain that was called.",
    "SR and FAR": "Success ratio and false alarm ratio: the shares of rain calls that were right "
    "and wrong.",
    "Frequency bias": "Rain calls for each observation of rain.",
    "F1": "The harmonic mean of POD and SR.",
    "ETS and HSS": "Equitable threat score and Heidke skill score: 0 is no better than chance, "
    "and 1 is perfect.",
    "A blank": "The score has an empty denominator, so it has no value. It is not zero.",
}


def report(verification: Verification) -> Page:
    inputs, tallies = verification.inputs, verification.tallies
    names = dict.fromkeys(name for tally in tallies for name in tally.comparison.names)
    colours = {name: colour(index) for index, name in enumerate(names)}
    # A grid shows a storm better than gauges do, and a window better than a day.
    storms = min(tallies, key=lambda t: (t.comparison.is_daily, t.comparison.sites.cells is None))
    regions = dict.fromkeys(product.store.run.region.name for product in inputs.products)
    return Page(
        f"How good are the rain maps of {listed(regions)}?",
        f"Verification of {joined(product.name for product in inputs.products)}, "
        f"{words.dates(verification.period)}"
        + (". Held-out test samples only." if inputs.test_only else ""),
        [
            Section("Verdict", _verdict(verification)),
            Section(
                "Performance",
                [performance_diagram(verification, colours), *tables.paired_differences(tallies)],
            ),
            *(
                Section(f"Against {words.reference(own[0].comparison)}", [*_detail(own, colours)])
                for own in verification.by_reference().values()
            ),
            Section("Largest storms", maps.largest_storms(storms, inputs)),
            Section("Samples and method", [*_method(verification)]),
        ],
        simulated=inputs.simulated,
    )


def _verdict(verification: Verification) -> list[Block]:
    first = verification.tallies[0]
    comparison, scores = first.comparison, Counts(*first.by_time[0].sum(axis=0)).scores()
    figures = {
        "of rainy samples are found": words.number(scores["pod"], ".0%"),
        "of rain calls are right": words.number(scores["sr"], ".0%"),
        "critical success index (CSI)": words.number(scores["csi"]),
        "rain calls per rainy sample": words.number(scores["fbias"]),
    }
    about = (
        f"{comparison.names[0]} against {words.reference(comparison)}: "
        f"{words.adjective(comparison.length)} rain, {counted(first.scored, 'sample')}"
    )
    care = [*cautions(verification), *verification.warnings]
    if verification.unreadable:
        files = counted(len(verification.unreadable), "file")
        care.append(f"{files} could not be read. See the last section.")
    return [
        Highlights(figures, about),
        *map(Note, verdict(verification)),
        tables.overview(verification.leading),
        *[Note("Read with care:", warning=True, points=care)] * bool(care),
    ]


def _detail(tallies: list[Tally], colours: charts.Colours) -> Iterator[Block]:
    tally = tallies[0]
    yield from tables.of_reference(tallies)
    yield Heading("Where and when the maps fail")
    if findings := weaknesses(tally):
        yield findings
    yield charts.misclassification(tally, colours)
    yield tables.stations(tally) if tally.comparison.sites.stations else maps.errors_by_cell(tally)
    yield from charts.timing_and_scale(tally, colours)
    if tally.probabilities:
        yield Heading("Probabilities")
        yield charts.probabilities(tally, colours)
        yield tables.brier(tally)


def _method(verification: Verification) -> Iterator[Block]:
    inputs = verification.inputs
    yield tables.samples(verification.considered)
    yield from tables.trained_windows(verification)
    yield Heading("Inputs")
    yield Facts(dict(_inputs(verification)))
    if problems := verification.unreadable:
        yield Heading("Files that could not be read")
        yield from problems[:_MOST_FILES_NAMED]
        if len(problems) > _MOST_FILES_NAMED:
            yield f"And {len(problems) - _MOST_FILES_NAMED:,} more."
    yield Heading("Method")
    yield (
        f"Rain means at least {inputs.threshold_mm:g} mm in the window or the day. Times are UTC, "
        f"and days begin at {inputs.day_start:02}:00 unless a daily grid has its own. A map's day "
        "is rainy if any of its windows is, and counts only if all of them are mapped. Missing "
        "data is never taken as dry. Intervals come from resampling whole days."
    )
    if inputs.grids:
        yield (
            "Grids are compared on the reference's cells. A cell counts when all its map pixels "
            "are valid, and is called rainy when at least half of them are. Satellite references "
            "are estimates too, and they draw on infrared imagery as these maps do, so agreement "
            "with them is weaker evidence than agreement with gauges."
        )
    yield Facts(_GLOSSARY)


def _inputs(verification: Verification) -> Iterator[tuple[str, str]]:
    inputs, scored = verification.inputs, verification.by_reference()
    for product in inputs.products:
        run = product.store.run
        labels = listed(map(words.title, run.provenance.label_sources))
        text = (
            f"Maps in the folder {product.store.paths.root.absolute().name}, from "
            f"{listed(run.sensors)}, over {format_bounds(run.region.bounds)}, {product.period}. "
            f"Model {run.model.digest[:8]}"
        )
        yield product.name, text + (f", trained on {labels}." if labels else ".")
    for grid in inputs.grids:
        yield words.title(grid.name), f"{grid.period}. Named {grid.name} in the CSV files."
    if (gauges := inputs.gauges) and gauges.name in scored:
        used = {
            name
            for tally in scored[gauges.name]
            if (stations := tally.comparison.sites.stations)
            for name in stations.names[tally.by_site[0].any(axis=1)]
        }
        text = (
            f"{gauges.period}. {len(used):,} of {counted(len(gauges.stations), 'station')} scored."
        )
        if gauges.unplaced:
            text += f" No coordinates: {listed(gauges.unplaced)}."
        if others := [name for name in gauges.places.names if name not in used]:
            text += f" Outside the maps, or with no sample in common: {listed(others)}."
        yield "Gauges", text
