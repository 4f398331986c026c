"""The report: the verdict, then the evidence, then how it was reached."""

from collections.abc import Iterator, Sequence

import pandas as pd

from rainmap.core.grid import geographic_bounds
from rainmap.core.scores import OUTCOMES, Counts
from rainmap.core.text import counted, format_bounds, joined, listed
from rainmap.core.windows import merge_windows, time_of_day
from rainmap.report.figures import colour
from rainmap.report.page import Block, Facts, Heading, Highlights, Note, Page, PageTable, Section
from rainmap.verification import figures, words
from rainmap.verification.run import Verification
from rainmap.verification.scorecard import Scorecard
from rainmap.verification.words import cautions, verdict, weaknesses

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

_MOST_STATIONS_SHOWN = 12
_HEADINGS = {
    "product": "Product",
    "other": "Minus",
    "reference": "Reference",
    "period": "Period",
    "samples": "Samples",
    "hits": "Hits",
    "misses": "Misses",
    "false_alarms": "False alarms",
    "correct_negatives": "Correct negatives",
    "accuracy": "Accuracy",
    "fbias": "Frequency bias",
    "mean_predicted_mm": "Mean, mm",
    "mean_observed_mm": "Reference mean, mm",
    "bias_mm": "Bias, mm",
    "rmse_mm": "RMSE, mm",
    "correlation": "Correlation",
    "brier": "Brier score",
    "brier_skill": "Brier skill",
    "difference": "Difference in CSI",
    "interval": "95% interval",
} | {score: score.upper() for score in ("pod", "sr", "far", "f1", "csi", "ets", "hss")}


def report(verification: Verification) -> Page:
    inputs, cards = verification.inputs, verification.cards
    names = dict.fromkeys(name for card in cards for name in card.comparison.names)
    colours = {name: colour(index) for index, name in enumerate(names)}
    # A grid shows a storm better than gauges do, and a window better than a day.
    storms = min(cards, key=lambda t: (t.comparison.is_daily, t.comparison.cells is None))
    regions = dict.fromkeys(product.run.region.name for product in inputs.products)
    return Page(
        f"How good are the rain maps of {listed(regions)}?",
        f"Verification of {joined(product.name for product in inputs.products)}, "
        f"{words.dates(verification.period)}"
        + (". Held-out test samples only." if inputs.test_only else ""),
        [
            Section("Verdict", _verdict(verification)),
            Section(
                "Performance",
                [figures.performance_diagram(verification, colours), *_paired_differences(cards)],
            ),
            *(
                Section(f"Against {words.reference(own[0].comparison)}", [*_detail(own, colours)])
                for own in verification.by_reference().values()
            ),
            Section(
                "Largest storms",
                [
                    figures.storm_maps(storms, one, inputs.threshold_mm)
                    for one in storms.largest_storms()
                ],
            ),
            Section("Samples and method", [*_method(verification)]),
        ],
        simulated=inputs.simulated,
    )


def _verdict(verification: Verification) -> list[Block]:
    first = words.leading_part(verification.cards[0], verification)[0]
    comparison, scores = first.comparison, Counts(*first.by_time[0].sum(axis=0)).scores()
    headline = {
        "of rainy samples are found": words.number(scores["pod"], ".0%"),
        "of rain calls are right": words.number(scores["sr"], ".0%"),
        "critical success index (CSI)": words.number(scores["csi"]),
        "rain calls per rainy sample": words.number(scores["fbias"]),
    }
    if (row := first.scores.iloc[0])["mean_observed_mm"] > 0:
        headline["of the observed total is mapped"] = (
            f"{row['mean_predicted_mm'] / row['mean_observed_mm']:.0%}"
        )
    about = (
        f"{comparison.names[0]} against {words.reference(comparison)}: "
        f"{words.adjective(comparison.length)} rain, {counted(first.scored, 'sample')}"
    )
    if first is not verification.cards[0]:
        about += " on days that were not trained on"
    care = [*cautions(verification), *verification.warnings]
    if verification.unreadable:
        files = counted(len(verification.unreadable), "file")
        care.append(f"{files} could not be read. See the last section.")
    blocks: list[Block] = [
        Highlights(headline, about),
        *map(Note, verdict(verification)),
        _overview([words.leading_part(card, verification)[0] for card in verification.leading]),
    ]
    if care:
        blocks.append(Note("Read with care:", warning=True, points=care))
    return blocks


def _detail(cards: list[Scorecard], colours: figures.Colours) -> Iterator[Block]:
    card = cards[0]
    yield from _of_reference(cards)
    yield Heading("Where and when the maps fail")
    if findings := weaknesses(card):
        yield findings
    yield figures.misclassification(card, colours)
    yield _stations(card) if card.comparison.stations else figures.errors_by_cell(card)
    yield from figures.timing_and_scale(card, colours)
    if card.probabilities:
        yield Heading("Probabilities")
        yield figures.probabilities(card, colours)
        yield _brier(card)


def _method(verification: Verification) -> Iterator[Block]:
    inputs = verification.inputs
    yield _samples(verification.considered)
    yield from _trained_windows(verification)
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
        f"and days begin at {time_of_day(inputs.day_start)} unless a daily gauge or grid has its "
        "own. "
        "A map's day is rainy if any of its windows is, and counts only if all of them are "
        "mapped. Missing data is never taken as dry. Intervals come from resampling whole days."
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
        run = product.run
        labels = listed(map(words.title, run.provenance.label_sources))
        text = "Maps given as a Dataset"
        if product.folder:
            text = f"Maps in the folder {product.folder.absolute().name}"
        if run.sensors:
            text += f", from {listed(run.sensors)}"
        text += (
            f", over {format_bounds(geographic_bounds(product.grid))}, {product.period}. "
            f"Model {run.model.digest[:8]}"
        )
        yield product.name, text + (f", trained on {labels}." if labels else ".")
    for grid in inputs.grids:
        yield words.title(grid.name), f"{grid.period}. Named {grid.name} in the CSV files."
    if (gauges := inputs.gauges) and gauges.name in scored:
        used = {
            name
            for card in scored[gauges.name]
            if (stations := card.comparison.stations)
            for name in stations.names[card.scored_sites]
        }
        text = (
            f"{gauges.period}. {len(used):,} of {counted(len(gauges.stations), 'station')} scored."
        )
        if gauges.unplaced:
            text += f" No coordinates: {listed(gauges.unplaced)}."
        if others := [name for name in gauges.places.names if name not in used]:
            text += f" Outside the maps, or with no sample in common: {listed(others)}."
        yield "Gauges", text


def _overview(cards: Sequence[Scorecard]) -> PageTable:
    rows = _scores(cards)
    shown = ["reference", "period", "product", "samples", "csi", "interval", "pod", "far", "fbias"]
    return _table(
        rows[[*shown, "ets", *(["bias_mm", "rmse_mm"] if rows["rmse_mm"].notna().any() else [])]],
        "For CSI, POD and ETS, 1 is perfect; for FAR, 0. A frequency bias above 1 means that rain "
        "is called too often. Products of one reference and period are scored on the same samples.",
    )


def _paired_differences(cards: Sequence[Scorecard]) -> list[PageTable]:
    rows = pd.concat([card.differences for card in cards])
    rows = rows[rows["score"] == "csi"]
    if rows.empty:
        return []
    limits = zip(rows["low"], rows["high"], strict=True)
    rows = rows.assign(interval=[words.span(*pair, "+.3f") or "too few days" for pair in limits])
    return [
        _table(
            rows[["reference", "period", "product", "other", "difference", "interval"]],
            "Paired differences: both products are scored on the same resampled days. One whose "
            "interval holds 0 could be chance.",
            {"difference": "+.3f"},
        )
    ]


def _of_reference(cards: Sequence[Scorecard]) -> list[PageTable]:
    """Contingency tables, the scores that follow from them, and those of the other outputs."""
    rows, first = _scores(cards), ["period", "product"]
    categorical = ["accuracy", "pod", "sr", "far", "fbias", "f1", "csi", "interval", "ets", "hss"]
    amounts = ["mean_predicted_mm", "mean_observed_mm", "bias_mm", "rmse_mm", "correlation"]
    tables = [
        _table(
            rows[[*first, *OUTCOMES]],
            "Contingency tables. A miss is rain that was called dry; a false alarm is the reverse.",
        ),
        _table(rows[[*first, *categorical]], "Scores of rain against no rain."),
    ]
    rows = pd.concat([rows, cards[-1].span_scores], ignore_index=True)
    if len(some := rows[rows["rmse_mm"].notna()]):
        caption = (
            "Amounts in each sample, dry ones included. A dekad or a month counts where all of "
            "its days were scored."
        )
        tables.append(_table(some[[*first, "samples", *amounts]], caption, {"bias_mm": "+.2f"}))
    return tables


def _brier(card: Scorecard) -> PageTable:
    rows = card.scores.dropna(subset="brier")
    return _table(
        rows[["period", "product", "brier", "brier_skill"]],
        "A perfect Brier score is 0. Skill above 0 beats always giving the overall rain frequency.",
        {"brier": ".4f"},
    )


def _stations(card: Scorecard) -> PageTable:
    places, names = card.comparison.stations, card.comparison.names
    assert places
    rows = card.breakdown.query("by == 'station'")
    first = rows[rows["product"] == names[0]].set_index("group")
    table = pd.DataFrame(
        {
            "Station": first.index,
            "Samples": first["samples"],
            "Rainy": first["hits"] + first["misses"],
        }
    )
    for name, own in rows.groupby("product", sort=False):
        table[f"CSI of {words.title(name)}"] = own["csi"].to_numpy()
    if (trained := card.stations_trained_on).any():
        models = [", ".join(names[at] for at in column.nonzero()[0]) for column in trained.T]
        table["Trained here"] = pd.Series(models, places.names)
    return PageTable(table, "Every station", folded=len(table) > _MOST_STATIONS_SHOWN)


def _trained_windows(verification: Verification) -> list[PageTable]:
    rows = [
        (product.name, words.time(period.start), words.time(period.end))
        for index, product in enumerate(verification.inputs.products)
        for period in dict.fromkeys(
            period
            for card in verification.leading
            for period in merge_windows(card.times[card.times_trained_on[index]])
        )
    ]
    table = pd.DataFrame(rows, columns=["Product", "From, UTC", "To, UTC"])
    return (
        [PageTable(table, "Scored times that a model was trained on", folded=True)] if rows else []
    )


def _samples(cards: Sequence[Scorecard]) -> PageTable:
    rows = [
        (card.comparison.reference.name, card.comparison.period_label, outcome, count)
        for card in cards
        for outcome, count in (
            {"Scored": card.scored}
            | {f"Dropped: {reason}": count for reason, count in card.reasons_dropped.items()}
        ).items()
    ]
    table = pd.DataFrame(rows, columns=["reference", "period", "Outcome", "samples"])
    totals = table.groupby(["reference", "period"])["samples"].transform("sum")
    return _table(
        table.assign(Share=table["samples"] / totals),
        "A sample is one cell or station for one window or day. If any product or the reference "
        "lacks it, it is dropped for all, and counted under the first reason that applies.",
        {"Share": ".1%"},
    )


def _scores(cards: Sequence[Scorecard]) -> pd.DataFrame:
    rows = pd.concat([card.scores for card in cards], ignore_index=True)
    return rows.assign(interval=list(map(words.span, rows["csi_low"], rows["csi_high"])))


def _table(rows: pd.DataFrame, caption: str, formats: dict[str, str] | None = None) -> PageTable:
    if "interval" in rows and not any(rows["interval"]):
        rows = rows.drop(columns="interval")
    named = [column for column in ("product", "other", "reference") if column in rows]
    rows = rows.assign(**{column: rows[column].map(words.title) for column in named})
    headed = {_HEADINGS.get(column, column): style for column, style in (formats or {}).items()}
    groups = sum(column in rows for column in ("reference", "period"))
    return PageTable(rows.rename(columns=_HEADINGS), caption, headed, grouped_by=groups)
