"""How satellite and gauges are weighed, learned by leaving out one gauge at a time.

The satellite, scaled to the gauges' totals, is the first guess. Its errors at the gauges are
kriged, and the result is mixed with the gauges' own field as far as that scores better. Every
fitted number is drawn towards a prior, which is what a handful of readings gets.
"""

from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np
from scipy.special import expit, log_expit

from rainmap.core.rain import RAIN_THRESHOLD_MM, is_rain
from rainmap.products.merge.kriging import Covariance, Kriging

_USUAL = Covariance(40, 0.25)
_CAUTIOUS = Covariance(20, 0.25)  # for so few readings that one odd storm cannot be told
_COVARIANCES = [Covariance(*pair) for pair in product((20, 40, 80), (0.08, 0.25, 0.8))]
_MOST_SITES = 250  # in each of the blocks in which covariances are tried
BIAS_RANGE_KM = 60
_PRIOR_READINGS = 15  # rainy ones, which a prior is worth
_FEWEST_TO_SPARE_ONE = 3  # gauges
_USUAL_ROUGHNESS = 0.7
_TAILS = (0.1, 0.9)
_USUAL_ERRORS = np.array([-0.9, 0.9])  # at those tails, in the units of `_spread`
_USUAL_ODDS = np.array([-1.2, 1.6])  # of rain: a constant, and a slope on `_wetness`


@dataclass(frozen=True, eq=False)
class Sample:
    """Days of readings, and the satellite's totals there, as (day, site) with NaN for none."""

    km: np.ndarray
    mm: np.ndarray
    satellite: np.ndarray
    trusted: np.ndarray  # the readings that the user has vouched for
    proven: np.ndarray  # (site,): whether the checks had enough rain there to judge its units

    def at(self, sites: np.ndarray) -> "Sample":
        mm, satellite, trusted = (one[:, sites] for one in (self.mm, self.satellite, self.trusted))
        return Sample(self.km[sites], mm, satellite, trusted, self.proven[sites])

    def on(self, days: np.ndarray) -> "Sample":
        return Sample(self.km, self.mm[days], self.satellite[days], self.trusted[days], self.proven)

    def totals(self) -> tuple[np.ndarray, np.ndarray]:
        """Of each site's gauge and satellite, over the days that have both."""
        both = ~np.isnan(self.mm + self.satellite)
        return self.mm.sum(0, where=both), self.satellite.sum(0, where=both)


@dataclass(frozen=True, eq=False)
class Fields:
    """What an estimate is made from, at sites or at pixels."""

    guess: np.ndarray  # the corrected satellite, NaN where it has no whole day
    error: np.ndarray  # its kriged error, in units of `_error_size`
    rain: np.ndarray  # the kriged readings, which fade away from the gauges
    say: np.ndarray  # the kriged 1, which fades as they do

    @property
    def adjusted(self) -> np.ndarray:
        return np.maximum(self.guess + self.error * _error_size(self.guess), 0)

    @property
    def gauges_alone(self) -> np.ndarray:
        return np.maximum(self.rain, 0) / np.maximum(self.say, 0.02)

    @property
    def nearness(self) -> np.ndarray:
        """From 1 among gauges to 0 far from them."""
        return np.tanh(np.square(np.square(np.maximum(self.say, 0) / 0.45)))

    def mean(self, weight: float) -> np.ndarray:
        """The expected mm, given the weight of the satellite's pattern among gauges."""
        adjusted = self.adjusted
        if weight == 1:
            return adjusted
        return adjusted + (1 - weight) * self.nearness * (self.gauges_alone - adjusted)


@dataclass(frozen=True, eq=False)
class Calibration:
    """From an expected depth to the four outputs."""

    odds: np.ndarray
    threshold: float  # the probability from which a day is called rainy
    scale: float  # gives back to rainy days what was expected on those called dry
    errors: np.ndarray  # at the interval's ends

    @classmethod
    def fit(cls, mean: np.ndarray, say: np.ndarray, mm: np.ndarray) -> Self:
        """From left-out estimates, and the readings that were left out."""
        both = ~np.isnan(mean + mm)
        mean, say, mm = mean[both], say[both], mm[both]
        wet = is_rain(mm) == 1
        odds = _logistic(_wetness(mean), wet, _USUAL_ODDS)
        chance = expit(odds[0] + odds[1] * _wetness(mean))
        threshold = _best_threshold(chance)
        called = chance >= threshold
        # Cutting estimates off at 0 adds rain, which is taken back as far as the readings show.
        total = mean.sum() - max(mean.sum() - mm.sum(), 0) * wet.sum() / (wet.sum() + 100)
        scale = np.clip((total + 150) / (mean[called].sum() + 150), 0.9, 1.25)
        # Days that are dry and called dry would fill any interval, so they do not count.
        errors = ((np.sqrt(mm) - np.sqrt(mean)) / _spread(mean, say))[wet | called]
        ends = _USUAL_ERRORS
        if len(errors):
            ends = _towards(ends, np.quantile(errors, _TAILS, method="weibull"), 3 * len(errors))
        return cls(odds, threshold, float(scale), ends)

    def outputs(self, mean: np.ndarray, say: np.ndarray) -> dict[str, np.ndarray]:
        """They are NaN where the mean is. The amount is 0, or at least the threshold of rain."""
        constant, slope = self.odds.tolist()
        chance = 1 / (1 + np.exp(-constant - slope * _wetness(mean)))
        mask = (chance >= self.threshold) + 0 * mean
        amount = mask * np.maximum(self.scale * mean, RAIN_THRESHOLD_MM)
        root, spread = np.sqrt(mean), _spread(mean, say)
        low, high = (np.square(np.maximum(root + end * spread, 0)) for end in self.errors.tolist())
        return {
            "mask": mask,
            "probability": chance,
            "amount": amount,
            "low": np.minimum(low, amount),
            "high": np.maximum(high, amount),
        }


@dataclass(frozen=True, eq=False)
class Solution:
    """A sample, kriged."""

    weights: np.ndarray  # (field, day, site): of `error`, `rain` and `say`
    bias_weights: np.ndarray  # (site,)
    left_out: Fields


@dataclass(frozen=True, eq=False)
class Blend:
    """Everything that is chosen for some days of one network."""

    factor: float  # by which the satellite is scaled, over the whole network
    covariance: Covariance
    weight: float  # of the satellite's pattern among gauges; far from them it is 1
    with_satellite: Calibration
    without: Calibration

    @classmethod
    def fit(cls, sample: Sample) -> tuple[Self, Solution]:
        factor = bias_factor(sample)
        covariance = _choose_covariance(sample, factor)
        bias_weights, local, left_out_local = _local_bias(sample, factor)
        weights, fields = _krige(sample, factor * local * sample.satellite, covariance)
        fields = replace(fields, guess=factor * left_out_local * sample.satellite)
        weight = _best_weight(fields, sample.mm, factor)
        alone = np.where(fields.nearness > 0.5, fields.gauges_alone, np.nan)
        calibrations = (
            Calibration.fit(mean, fields.say, sample.mm) for mean in (fields.mean(weight), alone)
        )
        return cls(factor, covariance, weight, *calibrations), Solution(
            weights, bias_weights, fields
        )

    def outputs(self, fields: Fields, fill: np.ndarray) -> dict[str, np.ndarray]:
        """`fill` says where the gauges stand in for a satellite that has no whole day."""
        outputs = self.with_satellite.outputs(fields.mean(self.weight), fields.say)
        if fill.any():
            filled = self.without.outputs(fields.gauges_alone[fill], fields.say[fill])
            for name, values in filled.items():
                outputs[name][fill] = values
        return outputs


def _krige(sample: Sample, guess: np.ndarray, covariance: Covariance) -> tuple[np.ndarray, Fields]:
    errors = (sample.mm - guess) / _error_size(guess)
    values = np.stack([errors, sample.mm, np.ones_like(errors)])
    kriging = Kriging(sample.km, *covariance)
    if (np.isnan(errors) == np.isnan(sample.mm)).all():
        weights, estimates = kriging.solve(values)
    else:  # gauges with no satellite above them count only in the gauges' own field
        parts = kriging.solve(values[:1]), kriging.solve(values[1:])
        weights, estimates = map(np.concatenate, zip(*parts, strict=True))
    return weights, Fields(guess, *estimates)


def bias_factor(sample: Sample) -> float:
    """The gauges' total over the satellite's, as far as it cannot be put down to chance.

    One gauge can be any amount too wet, so a rise counts only as far as it holds whichever gauge
    is left out. One can be no drier than 0, so half of a fall that rests on it is kept.
    """
    caught, mapped = sample.totals()
    terms = np.stack([caught, mapped, caught**2, caught * mapped, mapped**2])
    sums = terms.sum(axis=1, keepdims=True)
    sums = np.hstack([sums, sums - terms])  # of all, and then without each
    caught, mapped = sums[:2] + 2
    ratio = caught / mapped
    scatter = (sums[2] - 2 * ratio * sums[3] + ratio**2 * sums[4]) / caught**2
    variance = scatter + 15 / np.maximum(caught, mapped)
    # The prior has two parts: the satellite is either about right, or may be out several times.
    priors, odds = np.square([[0.1], [1.0]]), np.array([[4], [1]])
    spread = priors + variance
    likelihood = odds * np.exp(-0.5 * np.log(ratio) ** 2 / spread) / np.sqrt(spread)
    factors = ratio ** np.average(priors / spread, axis=0, weights=likelihood)
    if factors[0] > 1:
        return float(max(factors.min(), 1))
    if np.count_nonzero(terms.any(axis=0)) < _FEWEST_TO_SPARE_ONE:
        return float(factors[0])
    return float(np.sqrt(factors[0] * min(factors.max(), 1)))


def _local_bias(sample: Sample, factor: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """How the factor varies by place: weights, and its value at each site with it and without."""
    caught, mapped = sample.totals()
    expected = factor * mapped + 5
    excess = (caught + 5) / expected - 1
    # A total's share of chance falls as it grows, but no gauge is all that its district is.
    chance = 0.05 + 25 / expected

    def fitted(variance: float) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
        kriging = Kriging(sample.km, BIAS_RANGE_KM, chance / variance)
        weights, left_out = (one[0, 0] for one in kriging.solve(excess[None, None]))
        misfit = (np.square(excess - left_out) / chance).sum()
        return misfit, weights, excess - kriging.nugget * weights, left_out

    # It is taken to vary little, unless gauges that are left out clearly bear out more.
    little, much = fitted(0.04), fitted(0.5)
    _, weights, own, left_out = much if much[0] < 0.8 * little[0] - 2 else little
    return weights, local_factor(own), local_factor(left_out)


def local_factor(excess: np.ndarray) -> np.ndarray:
    return np.clip(1 + excess, 0.25, 4)


def _choose_covariance(sample: Sample, factor: float) -> Covariance:
    """The one with the least left-out error, of those that beat the usual one beyond chance."""
    squares = np.zeros((len(_COVARIANCES), len(sample.km)))
    for sites in _blocks(sample.km, np.arange(len(sample.km))):
        some = sample.at(sites)
        for index, covariance in enumerate(_COVARIANCES):
            _, fields = _krige(some, factor * some.satellite, covariance)
            mean = fields.mean(_best_weight(fields, some.mm, factor))
            mean = np.where(np.isnan(mean), fields.gauges_alone, mean)
            squares[index, sites] = np.nansum(np.square(mean - some.mm), axis=0)
    rainy = 1 + np.count_nonzero(sample.mm >= RAIN_THRESHOLD_MM)
    prior = _USUAL if rainy > 3 * _PRIOR_READINGS else _CAUTIOUS
    usual = squares[_COVARIANCES.index(prior)]
    changes = squares - usual
    doubt = np.sqrt(np.square(changes).sum(axis=1)) * (0.5 + _PRIOR_READINGS / rainy)
    risk = changes.sum(axis=1) + doubt + usual.sum() / rainy
    return _COVARIANCES[risk.argmin()] if risk.min() < 0 else prior


def _blocks(km: np.ndarray, sites: np.ndarray) -> list[np.ndarray]:
    if len(sites) <= _MOST_SITES:
        return [sites]
    along = km[sites, np.ptp(km[sites], axis=0).argmax()]
    return [one for half in np.array_split(sites[along.argsort()], 2) for one in _blocks(km, half)]


def _best_weight(fields: Fields, mm: np.ndarray, factor: float) -> float:
    """A satellite that is several times out is expected to have less to say of the pattern."""
    adjusted = fields.adjusted
    step, miss = fields.nearness * (fields.gauges_alone - adjusted), mm - adjusted
    both = ~np.isnan(step + miss)
    step, miss = step[both], miss[both]
    # Least squares, with a prior. A few storms make most of the error, so they set its variance.
    power = step @ step + 1e-9
    share = step @ miss / power
    variance = np.square(step * (miss - share * step)).sum() / power**2
    variance = max(variance, (miss @ miss + 100) / (len(miss) + 1) / power)
    usual = min(abs(np.log(factor)) / 2, 0.7)
    doubt = 0.15 + usual / 3
    return float(np.clip(1 - usual - (share - usual) * doubt**2 / (doubt**2 + variance), 0, 1))


def _towards(prior: np.ndarray, found: np.ndarray, readings: int) -> np.ndarray:
    return prior + (found - prior) * readings / (readings + _PRIOR_READINGS)


def _error_size(guess: np.ndarray) -> np.ndarray:
    """Errors are kriged in these units, so that a storm's error does not wet a clear sky."""
    return np.sqrt(guess + 2)


def _wetness(mean: np.ndarray) -> np.ndarray:
    return np.log(mean + 0.3)


def _spread(mean: np.ndarray, say: np.ndarray) -> np.ndarray:
    """How the error of the depth's square root grows with the depth, and away from gauges."""
    return np.sqrt(np.sqrt(mean + 0.02) * (2 - np.clip(say, 0, 1)))


def _logistic(x: np.ndarray, happened: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Logistic regression by damped Newton steps, with a normal prior on both coefficients."""
    inputs, stiffness = np.stack([np.ones_like(x), x]), np.array([2.0, 6.0])
    fitted = prior.copy()
    for _ in range(50):
        chance = expit(fitted @ inputs)
        slope = inputs @ (happened - chance) - stiffness * (fitted - prior)
        curve = (inputs * chance * (1 - chance)) @ inputs.T + np.diag(stiffness)
        step = np.linalg.solve(curve, slope)
        fitted += step / max(1, 2 * abs(step).max())
        if abs(step).max() < 1e-6:
            break
    return np.maximum(fitted, [-np.inf, 0.3])  # more expected rain is never less likely rain


def _best_threshold(chance: np.ndarray) -> float:
    """That of the best CSI that the probabilities lead one to expect, which is a smooth choice."""
    ordered = np.sort(chance)[::-1]
    hits = ordered.cumsum()
    csi = (hits / (np.arange(1, len(hits) + 1) + ordered.sum() - hits)).max(initial=0)
    return float(np.clip(csi / (1 + csi), 0.33, 0.5))


def screened(sample: Sample) -> tuple[Sample, np.ndarray]:
    """Without the sites that are more likely dead or in tenths of a mm than sound, and which.

    A few days are too few for a check to be sure, but one such gauge can spoil a region. Readings
    far above all that surrounds them are also held down. Those that are `trusted` stay as they are.
    """
    mm, trusted, factor = sample.mm, sample.trusted, bias_factor(sample)
    for _ in range(2):
        tame = replace(sample, mm=np.fmin(mm, _ceiling(factor * sample.satellite, 5)) + 0 * mm)
        factor = bias_factor(tame)
    _, fields = _krige(tame, factor * sample.satellite, _USUAL)
    mean = fields.mean(_best_weight(fields, tame.mm, factor))
    mean = np.where(np.isnan(mean) & (fields.nearness > 0.5), fields.gauges_alone, mean)
    judged = ~np.isnan(mean + mm) & ~trusted
    roughness = _roughness(mean, mm, judged)
    dead = _chance_dead(mean, mm, judged)
    in_tenths = _chance_in_tenths(mean, mm, judged, roughness, sample.proven)
    suspect = np.maximum(dead, in_tenths) > 0.5
    if 2 * suspect.sum() >= (~np.isnan(mm)).any(0).sum():  # then the satellite is the odd one out
        return sample, np.zeros_like(suspect)
    expected = mm * (1 - 0.9 * in_tenths) + dead * mean
    # A gauge that has been sound on many rainy days is believed when it reports a cloudburst.
    room = roughness * np.minimum(5 + (mm >= RAIN_THRESHOLD_MM).sum(0), 20)
    held = np.where(judged, np.minimum(expected, _ceiling(mean, room)), mm)
    return replace(sample, mm=np.where(suspect & ~trusted, np.nan, held)), suspect


def _ceiling(mean: np.ndarray, roots: float | np.ndarray) -> np.ndarray:
    return np.square(np.sqrt(mean) + roots)


def _chance_dead(mean: np.ndarray, mm: np.ndarray, judged: np.ndarray) -> np.ndarray:
    """From how unlikely its run of zeros is, given that one gauge in twenty is dead."""
    silent = ~(mm > 0).any(0)
    odds = _logistic(_wetness(mean[judged]), mm[judged] > 0, _USUAL_ODDS + np.array([1, 0]))
    chance_of_zeros = log_expit(-odds[0] - odds[1] * _wetness(mean)).sum(0, where=judged)
    return silent * expit(-chance_of_zeros - np.log(20))


def _errors(mean: np.ndarray, mm: np.ndarray) -> np.ndarray:
    return (np.sqrt(mm) - np.sqrt(mean)) / _spread(mean + 1, np.ones(1))


def _roughness(mean: np.ndarray, mm: np.ndarray, judged: np.ndarray) -> float:
    """The scale of the errors on rainy days: large in mountains, and for lone showers."""
    errors = abs(_errors(mean, mm)[judged & (mm >= RAIN_THRESHOLD_MM)])
    found = np.quantile(errors, 0.8) / 1.3 if len(errors) else 0
    return float(_towards(np.array(_USUAL_ROUGHNESS), np.array(found), len(errors)))


def _chance_in_tenths(
    mean: np.ndarray, mm: np.ndarray, judged: np.ndarray, roughness: float, proven: np.ndarray
) -> np.ndarray:
    """From how much better a tenth of its readings fits, given that one gauge in fifty is.

    Of those whose long record has passed the checks far fewer are, and a wet spell is likelier.
    """
    as_read, in_tenths = (  # the log density of Student's t
        -6.5 * np.log1p(np.square(_errors(mean, depth) / roughness) / 12) for depth in (mm, mm / 10)
    )
    evidence = (in_tenths - as_read - np.log(10) / 2).sum(0, where=judged & (mm > 0))
    is_high = mm.sum(0, where=judged) > 4 * mean.sum(0, where=judged)
    return is_high * expit(evidence - np.log(np.where(proven, 5000, 50)))
