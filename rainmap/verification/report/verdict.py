"""The report's findings, in sentences: how good, better than what, and where it fails."""

import calendar
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from rainmap.core.scores import FEWEST_RAINY_DAYS, rainy_days
from rainmap.core.text import joined
from rainmap.verification import results
from rainmap.verification.report import words
from rainmap.verification.run import Verification
from rainmap.verification.tally import Tally

_FEWEST_RAINY_SAMPLES = 20  # for a group to be named as a weakness
_NOTABLE_CSI_RANGE = 0.05


def verdict(verification: Verification) -> list[str]:
    """A finding for each reference. Its subject is the first folder of maps."""
    return [" ".join([_skill(tally), *_ranking(tally)]) for tally in verification.leading]


def weaknesses(tally: Tally) -> str:
    """Where and when the first folder's maps go wrong."""
    groups = results.breakdown(tally)
    name = tally.comparison.names[0]
    groups = groups[
        (groups["product"] == name) & (groups["hits"] + groups["misses"] >= _FEWEST_RAINY_SAMPLES)
    ]
    classes, daylight, months, stations = (
        groups[groups["by"] == by] for by in ("rain_class", "day_or_night", "month", "station")
    )
    findings = []
    if len(classes) > 1:
        missed = (f"{1 - row.pod:.0%} of {row.group}" for row in classes.iloc[[0, -1]].itertuples())
        findings.append(f"It misses {' and '.join(missed)} rain.")
    if len(daylight) > 1:
        findings.append(
            "It has a CSI of {:.2f} by day and {:.2f} by night.".format(*daylight["csi"])
        )
    months = months.assign(group=[calendar.month_name[int(month)] for month in months["group"]])
    for some, preposition in ((months, "in"), (stations, "at")):
        if some["csi"].max() - some["csi"].min() >= _NOTABLE_CSI_RANGE:
            worst, best = some.sort_values("csi").iloc[[0, -1]].itertuples()
            findings.append(
                f"It does worst {preposition} {worst.group} (CSI {worst.csi:.2f}) and best "
                f"{preposition} {best.group} ({best.csi:.2f})."
            )
    return name + " ".join(findings).removeprefix("It") if findings else ""


def _skill(tally: Tally) -> str:
    comparison, row = tally.comparison, results.scores(tally).iloc[0]
    subject = f"Against {words.reference(comparison)}, {row['product']}"
    samples = f"{words.adjective(comparison.length)} samples"
    if np.isnan(row["pod"]):
        return (
            f"{subject} cannot be judged on rain, because none was observed. It called rain in "
            f"{row['false_alarms']:,} of {row['samples']:,} {samples}."
        )
    calls = "it never calls rain"
    if not np.isnan(row["sr"]):
        calls = f"{row['sr']:.0%} of its rain calls are right"
    limits = words.span(row["csi_low"], row["csi_high"])
    return (
        f"{subject} finds {row['pod']:.0%} of the rainy {samples}, and {calls}. "
        f"Its CSI is {row['csi']:.2f}{f' (95% interval {limits})' if limits else ''}."
    )


def _ranking(tally: Tally) -> Iterator[str]:
    csi = results.scores(tally).set_index("product")["csi"]
    pairs = results.differences(tally).dropna(subset="difference")
    pairs = pairs[(pairs["product"] == csi.index[0]) & (pairs["score"] == "csi")]
    rivals = defaultdict(list)
    for _, pair in pairs.iterrows():
        rivals[_standing(pair)].append(f"{words.title(pair['other'])} ({csi[pair['other']]:.2f})")
    for sentence, names in rivals.items():
        yield sentence.format(joined(names))
    if rivals and tally.draws is None:
        yield "There are too few days to tell a real difference from chance."


def _standing(pair: pd.Series) -> str:
    if not pair["difference"]:
        return "That equals {}."
    if np.isnan(pair["low"]):
        return "That is above {}." if pair["difference"] > 0 else "That is below {}."
    if pair["low"] > 0:
        return "It is better than {}, by more than chance."
    if pair["high"] < 0:
        return "It is worse than {}, by more than chance."
    return "Its difference from {} could be chance."


def too_few_days(verification: Verification) -> list[str]:
    short = [tally for tally in verification.leading if tally.draws is None]
    if not short:
        return []
    counts = (
        f"{words.reference(tally.comparison)} had {rainy_days(tally.by_day())}" for tally in short
    )
    return [
        f"There are too few days for confidence intervals. They need {FEWEST_RAINY_DAYS} "
        f"rainy days, but {joined(counts)}. Other days may score quite "
        "differently."
    ]
