"""The findings in sentences, and names and phrases as the report's readers know them."""

import calendar
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from rainmap.core.scores import FEWEST_RAINY_DAYS, Counts, rainy_days, ratio
from rainmap.core.text import counted, joined, listed
from rainmap.core.windows import DAY, HOUR, MINUTE, Period
from rainmap.rain import persiann
from rainmap.verification.comparison import Comparison
from rainmap.verification.run import Verification
from rainmap.verification.scorecard import Scorecard

_LONGEST_LABEL = 34


def title(name: str) -> str:
    """Give "IMERG Final V07" for `imerg-final-v07`. Names that the user chose stay as they are."""
    if imerg := re.fullmatch(r"imerg-(early|late|final)-(v\d\d)", name):
        return f"IMERG {imerg[1].title()} {imerg[2].upper()}"
    return name.upper() if name == persiann.NAME else name


def label(name: str) -> str:
    """A title short enough for a figure. Both ends are kept, as either may tell it apart."""
    name, half = title(name), _LONGEST_LABEL // 2
    return name if len(name) <= _LONGEST_LABEL else f"{name[: half - 1]}…{name[-half:]}"


def wrapped_label(name: str) -> str:
    return textwrap.fill(label(name), 22)


def reference(comparison: Comparison) -> str:
    """For use within a sentence."""
    return "the gauges" if comparison.stations else title(comparison.reference.name)


def adjective(length: pd.Timedelta) -> str:
    """Give "daily", "3-hour" or "30-minute"."""
    if length == DAY:
        return "daily"
    return f"{length // MINUTE}-minute" if length % HOUR else f"{length // HOUR}-hour"


def time(stamp: pd.Timestamp) -> str:
    return f"{stamp.day} {stamp:%b %Y, %H:%M}"


def dates(period: Period) -> str:
    """Give "1 to 3 August 2016" or "20 June to 13 July 2020"."""
    first, last = (
        [str(day.day), f"{day:%B}", str(day.year)] for day in (period.start, period.end - MINUTE)
    )
    for part in reversed(last):
        if first[-1] != part:
            return f"{' '.join(first)} to {' '.join(last)}"
        first.pop()
    return " ".join(last)


def number(value: float, style: str = ".2f") -> str:
    """A dash stands for a score that has no value."""
    return "–" if np.isnan(value) else format(value, style)


def span(low: float, high: float, style: str = ".2f") -> str:
    return "" if np.isnan(low) else f"{low:{style}} to {high:{style}}"


_FEWEST_RAINY_SAMPLES = 20  # for a group to be named as a weakness
_NOTABLE_CSI_RANGE = 0.05
_NOTABLE_GAINS = np.array([0.05, 0.1])  # in the RMSE, and in the total

_NOTABLE_LOSS = 0.2  # of the samples in the region


def verdict(verification: Verification) -> list[str]:
    """A finding for each reference. Its subject is the first set of maps."""
    findings = []
    for card in verification.leading:
        lead, opening = leading_part(card, verification)
        spans = verification.span_scores(card.comparison.reference.name)
        sentences = [_skill(lead, opening), *_ranking(lead), *_amounts(lead), *_left_out(card)]
        if lead is not card:
            sentences.append(
                f"With the days trained on, its CSI is {number(card.scores['csi'][0])}."
            )
        findings.append(" ".join([*sentences, *_totals(spans, card, every_day=lead is not card)]))
    return findings


def leading_part(card: Scorecard, verification: Verification) -> tuple[Scorecard, str]:
    """The samples to judge by, and the words that say which they are."""
    if verification.inputs.test_only or not card.times_trained_on.any():
        return card, "Against"
    if card.unseen:
        return card.unseen, "On days that were not trained on, against"
    return card, "Only days that were trained on could be scored. On those, against"


def total(row: pd.Series) -> str:
    """Give "91% too wet", of a row of scores."""
    if not row["mean_observed_mm"]:
        return "too wet" if row["mean_predicted_mm"] else "right"
    excess = row["bias_mm"] / row["mean_observed_mm"]
    if abs(excess) < 0.005:
        return "right"
    return f"{abs(excess):.0%} too {'wet' if excess > 0 else 'dry'}"


def _amounts(card: Scorecard) -> Iterator[str]:
    own, *rivals = (row for _, row in card.scores.iterrows())
    if np.isnan(own["rmse_mm"]):
        return
    per_day = DAY / card.comparison.length
    yield (
        f"Its total is {total(own)} ({own['mean_predicted_mm'] * per_day:.1f} mm a day against "
        f"{own['mean_observed_mm'] * per_day:.1f}), and its {adjective(card.comparison.length)} "
        f"RMSE is {own['rmse_mm']:.1f} mm."
    )
    for rival in (one for one in rivals if not np.isnan(one["rmse_mm"])):
        # Each is a gain as a share: of the larger RMSE, and of the observed rain.
        gains = ratio(
            [rival["rmse_mm"] - own["rmse_mm"], abs(rival["bias_mm"]) - abs(own["bias_mm"])],
            [max(rival["rmse_mm"], own["rmse_mm"]), own["mean_observed_mm"]],
        )
        better, worse = (gains > _NOTABLE_GAINS).any(), (-gains > _NOTABLE_GAINS).any()
        standing = "about as good as"
        if better != worse:
            standing = "better than" if better else "worse than"
        elif better:
            standing = "partly above and partly below"
        yield (
            f"In amounts it is {standing} {title(rival['product'])}, whose total is "
            f"{total(rival)} and whose RMSE is {rival['rmse_mm']:.1f} mm."
        )


def _totals(spans: pd.DataFrame, card: Scorecard, *, every_day: bool) -> Iterator[str]:
    own = spans[spans["product"] == card.comparison.names[0]] if len(spans) else spans
    each = [
        f"{row['rmse_mm']:.0f} mm for {row['period']}s that average {row['mean_observed_mm']:.0f}"
        for _, row in own.iterrows()
    ]
    if each:
        yield f"{'Over all days, its' if every_day else 'Its'} RMSE is {joined(each)}."


def _left_out(card: Scorecard) -> Iterator[str]:
    for name, left_out in card.comparison.left_out.items():
        if merged := int((left_out.merged & card.scored_sites).sum()):
            yield (
                f"{merged:,} of the {counted(int(card.scored_sites.sum()), 'gauge')} scored went "
                f"into {name}, so each of those is scored only as left out of the merging."
            )


def below(min_csi: float, verification: Verification) -> list[str]:
    """Say which maps fall short, over each reference's shortest period. A blank CSI does."""
    failures = []
    for card in verification.leading:
        for product, csi in zip(card.comparison.products, card.scores["csi"], strict=False):
            pair = f"{product.name} against {card.comparison.reference.name}"
            if np.isnan(csi):
                failures.append(f"{pair} has no CSI, because neither has any rain.")
            elif csi < min_csi:
                failures.append(f"{pair} has a CSI of {csi:.4f}, which is below {min_csi:g}.")
    return failures


def weaknesses(card: Scorecard) -> str:
    """Where and when the first maps go wrong."""
    groups = card.breakdown
    name = card.comparison.names[0]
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


def _skill(card: Scorecard, opening: str) -> str:
    comparison, row = card.comparison, card.scores.iloc[0]
    subject = f"{opening} {reference(comparison)}, {row['product']}"
    samples = f"{adjective(comparison.length)} samples"
    if np.isnan(row["pod"]):
        return (
            f"{subject} cannot be judged on rain, because none was observed. It called rain in "
            f"{row['false_alarms']:,} of {row['samples']:,} {samples}."
        )
    calls = "it never calls rain"
    if not np.isnan(row["sr"]):
        calls = f"{row['sr']:.0%} of its rain calls are right"
    limits = span(row["csi_low"], row["csi_high"])
    return (
        f"{subject} finds {row['pod']:.0%} of the rainy {samples}, and {calls}. "
        f"Its CSI is {row['csi']:.2f}{f' (95% interval {limits})' if limits else ''}."
    )


def _ranking(card: Scorecard) -> Iterator[str]:
    csi = card.scores.set_index("product")["csi"]
    pairs = card.differences.dropna(subset="difference")
    pairs = pairs[(pairs["product"] == csi.index[0]) & (pairs["score"] == "csi")]
    rivals = defaultdict(list)
    for _, pair in pairs.iterrows():
        rivals[_standing(pair)].append(f"{title(pair['other'])} ({csi[pair['other']]:.2f})")
    for sentence, names in rivals.items():
        yield sentence.format(joined(names))
    if rivals and card.draws is None:
        yield "There are too few days to tell a real difference from chance."


def _standing(pair: pd.Series) -> str:
    if not pair["difference"]:
        return "It tells rain from dry as well as {}."
    if np.isnan(pair["low"]):
        return "That is above {}." if pair["difference"] > 0 else "That is below {}."
    if pair["low"] > 0:
        return "In CSI it is better than {}, by more than chance."
    if pair["high"] < 0:
        return "In CSI it is worse than {}, by more than chance."
    return "Its difference from {} could be chance."


def _too_few_days(verification: Verification) -> list[str]:
    short = [card for card in verification.leading if card.draws is None]
    if not short:
        return []
    counts = (f"{reference(card.comparison)} had {rainy_days(card.by_day)}" for card in short)
    return [
        f"There are too few days for confidence intervals. They need {FEWEST_RAINY_DAYS} "
        f"rainy days, but {joined(counts)}. Other days may score quite "
        "differently."
    ]


def cautions(verification: Verification) -> list[str]:
    found = list(_trained_windows(verification))
    for card in verification.leading:
        found += [*_trained_stations(card), *_own_labels(card)]
    found += _too_few_days(verification)
    found += [sentence for card in verification.leading for sentence in _losses(card)]
    return list(dict.fromkeys(found))


def _trained_windows(verification: Verification) -> Iterator[str]:
    for index, product in enumerate(verification.inputs.products):
        trained, unseen = [], []
        for card in verification.leading:
            comparison, times = card.comparison, card.times_trained_on[index]
            if not times.any():
                continue
            scored = counted(card.scored_times.sum(), "day" if comparison.is_daily else "window")
            when = dates(comparison.times[times].period)
            trained.append(f"{times.sum():,} of the {scored} scored ({when})")
            csi = Counts(*card.by_time[index, ~times].sum(axis=0)).scores()["csi"]
            if not np.isnan(csi):
                unseen.append(f"{csi:.2f} against {reference(comparison)}")
        if trained and verification.inputs.test_only:
            yield (
                f"The samples are held out, but {product.name} was trained at other stations on "
                f"{trained[0]}. One storm can reach both, which flatters its scores."
            )
        elif trained:
            rest = f" On the others its CSI is {joined(unseen)}." if unseen else ""
            yield (
                f"{product.name} was trained on {trained[0]}, here or elsewhere, which flatters "
                f"its scores.{rest}"
            )


def _trained_stations(card: Scorecard) -> Iterator[str]:
    stations, scored = card.comparison.stations, card.scored_sites
    for name, trained in zip(card.comparison.names, card.stations_trained_on, strict=False):
        if stations and trained.any():
            yield (
                f"{name} was trained at {trained.sum():,} of the "
                f"{counted(int(scored.sum()), 'station')} scored "
                f"({listed(stations.names[trained])}). It may do worse elsewhere."
            )


def _own_labels(card: Scorecard) -> Iterator[str]:
    """Any run of IMERG counts for any other. Other gauges do not count for these."""
    comparison = card.comparison
    family = "imerg" if comparison.reference.name.startswith("imerg") else comparison.reference.name
    for product, stations in zip(comparison.products, card.stations_trained_on, strict=True):
        sources = [source.lower() for source in product.run.provenance.label_sources]
        if comparison.stations:
            supplied = stations.any()
        else:
            supplied = any(source.startswith(family.lower()) for source in sources)
        if supplied:
            source = "IMERG" if family == "imerg" else reference(comparison)
            yield (
                f"The reference is not independent of {product.name}: {source} also supplied the "
                "labels that it was trained on."
            )


def _losses(card: Scorecard) -> Iterator[str]:
    reasons = {
        why: count for why, count in card.reasons_dropped.items() if why.startswith("missing")
    }
    lost = sum(reasons.values())
    if (share := lost / (lost + card.scored)) >= _NOTABLE_LOSS:
        yield (
            f"{share:.0%} of the samples against {reference(card.comparison)} could not be "
            f"scored, most often because they are {max(reasons, key=reasons.__getitem__)}."
        )
