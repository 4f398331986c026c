"""Reasons to trust the scores less, which stand beside the verdict."""

from collections.abc import Iterator

import numpy as np

from rainmap.core.scores import Counts
from rainmap.core.text import counted, joined, listed
from rainmap.verification import results
from rainmap.verification.report import words
from rainmap.verification.report.verdict import too_few_days
from rainmap.verification.run import Verification
from rainmap.verification.tally import Tally

_NOTABLE_LOSS = 0.2  # of the samples in the region


def cautions(verification: Verification) -> list[str]:
    found = list(_trained_windows(verification))
    for tally in verification.leading:
        found += [*_trained_stations(tally), *_own_labels(tally)]
    found += too_few_days(verification)
    found += [sentence for tally in verification.leading for sentence in _losses(tally)]
    return list(dict.fromkeys(found))


def _trained_windows(verification: Verification) -> Iterator[str]:
    for index, product in enumerate(verification.inputs.products):
        trained, unseen = [], []
        for tally in verification.leading:
            comparison, times = tally.comparison, results.times_trained_on(tally)[index]
            if not times.any():
                continue
            scored = counted(tally.scored_times.sum(), "day" if comparison.is_daily else "window")
            dates = words.dates(comparison.times[times].period)
            trained.append(f"{times.sum():,} of the {scored} scored ({dates})")
            csi = Counts(*tally.by_time[index, ~times].sum(axis=0)).scores()["csi"]
            if not np.isnan(csi):
                unseen.append(f"{csi:.2f} against {words.reference(comparison)}")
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


def _trained_stations(tally: Tally) -> Iterator[str]:
    stations, scored = tally.comparison.sites.stations, tally.by_site[0].any(axis=1)
    for name, trained in zip(
        tally.comparison.names, results.stations_trained_on(tally), strict=False
    ):
        if stations and trained.any():
            yield (
                f"{name} was trained at {trained.sum():,} of the "
                f"{counted(int(scored.sum()), 'station')} scored "
                f"({listed(stations.names[trained])}). It may do worse elsewhere."
            )


def _own_labels(tally: Tally) -> Iterator[str]:
    """Any run of IMERG counts for any other. Other gauges do not count for these."""
    comparison = tally.comparison
    family = "imerg" if comparison.reference.name.startswith("imerg") else comparison.reference.name
    for product, stations in zip(comparison.maps, results.stations_trained_on(tally), strict=True):
        sources = [source.lower() for source in product.store.run.provenance.label_sources]
        if comparison.sites.stations:
            supplied = stations.any()
        else:
            supplied = any(source.startswith(family.lower()) for source in sources)
        if supplied:
            source = "IMERG" if family == "imerg" else words.reference(comparison)
            yield (
                f"The reference is not independent of {product.name}: {source} also supplied the "
                "labels that it was trained on."
            )


def _losses(tally: Tally) -> Iterator[str]:
    reasons = {why: count for why, count in tally.dropped().items() if why.startswith("missing")}
    lost = sum(reasons.values())
    if (share := lost / (lost + tally.scored)) >= _NOTABLE_LOSS:
        yield (
            f"{share:.0%} of the samples against {words.reference(tally.comparison)} could not be "
            f"scored, most often because they are {max(reasons, key=reasons.__getitem__)}."
        )
