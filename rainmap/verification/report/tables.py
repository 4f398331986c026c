"""The report's tables. The CSV files hold the same figures at full precision."""

from collections.abc import Sequence

import pandas as pd

from rainmap.core.scores import OUTCOMES
from rainmap.core.windows import merge_windows
from rainmap.report.page import Table
from rainmap.verification import results
from rainmap.verification.report import words
from rainmap.verification.run import Verification
from rainmap.verification.tally import Tally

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


def overview(tallies: Sequence[Tally]) -> Table:
    rows = _scores(tallies)
    shown = ["reference", "period", "product", "samples", "csi", "interval", "pod", "far", "fbias"]
    return _table(
        rows[[*shown, "ets"]],
        "For CSI, POD and ETS, 1 is perfect; for FAR, 0. A frequency bias above 1 means that rain "
        "is called too often. Products of one reference and period are scored on the same samples.",
    )


def paired_differences(tallies: Sequence[Tally]) -> list[Table]:
    rows = pd.concat(map(results.differences, tallies))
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


def of_reference(tallies: Sequence[Tally]) -> list[Table]:
    """Contingency tables, the scores that follow from them, and those of the other outputs."""
    rows, first = _scores(tallies), ["period", "product"]
    categorical = ["accuracy", "pod", "sr", "far", "fbias", "f1", "csi", "interval", "ets", "hss"]
    amounts = ["mean_predicted_mm", "mean_observed_mm", "bias_mm", "rmse_mm", "correlation"]
    tables = [
        _table(
            rows[[*first, *OUTCOMES]],
            "Contingency tables. A miss is rain that was called dry; a false alarm is the reverse.",
        ),
        _table(rows[[*first, *categorical]], "Scores of rain against no rain."),
    ]
    if len(some := rows[rows["rmse_mm"].notna()]):
        caption = "Amounts in each sample, dry ones included."
        tables.append(_table(some[[*first, *amounts]], caption, {"bias_mm": "+.2f"}))
    return tables


def brier(tally: Tally) -> Table:
    rows = results.scores(tally).dropna(subset="brier")
    return _table(
        rows[["period", "product", "brier", "brier_skill"]],
        "A perfect Brier score is 0. Skill above 0 beats always giving the overall rain frequency.",
        {"brier": ".4f"},
    )


def stations(tally: Tally) -> Table:
    places, names = tally.comparison.sites.stations, tally.comparison.names
    assert places
    rows = results.breakdown(tally).query("by == 'station'")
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
    if (trained := results.stations_trained_on(tally)).any():
        models = [", ".join(names[at] for at in column.nonzero()[0]) for column in trained.T]
        table["Trained here"] = pd.Series(models, places.names)
    return Table(table, "Every station", folded=len(table) > _MOST_STATIONS_SHOWN)


def trained_windows(verification: Verification) -> list[Table]:
    rows = [
        (product.name, words.time(period.start), words.time(period.end))
        for index, product in enumerate(verification.inputs.products)
        for period in dict.fromkeys(
            period
            for tally in verification.leading
            for period in merge_windows(
                tally.comparison.times[results.times_trained_on(tally)[index]]
            )
        )
    ]
    table = pd.DataFrame(rows, columns=["Product", "From, UTC", "To, UTC"])
    return [Table(table, "Scored times that a model was trained on", folded=True)] if rows else []


def samples(tallies: Sequence[Tally]) -> Table:
    rows = [
        (tally.comparison.reference.name, tally.comparison.period_label, outcome, count)
        for tally in tallies
        for outcome, count in (
            {"Scored": tally.scored}
            | {f"Dropped: {reason}": count for reason, count in tally.dropped().items()}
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


def _scores(tallies: Sequence[Tally]) -> pd.DataFrame:
    rows = pd.concat(map(results.scores, tallies), ignore_index=True)
    return rows.assign(interval=list(map(words.span, rows["csi_low"], rows["csi_high"])))


def _table(rows: pd.DataFrame, caption: str, formats: dict[str, str] | None = None) -> Table:
    if "interval" in rows and not any(rows["interval"]):
        rows = rows.drop(columns="interval")
    named = [column for column in ("product", "other", "reference") if column in rows]
    rows = rows.assign(**{column: rows[column].map(words.title) for column in named})
    headed = {_HEADINGS.get(column, column): style for column, style in (formats or {}).items()}
    groups = sum(column in rows for column in ("reference", "period"))
    return Table(rows.rename(columns=_HEADINGS), caption, headed, grouped_by=groups)
