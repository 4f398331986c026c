import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scores.categorical import BinaryContingencyManager

from rainmap.core.scores import Counts

NAN = np.nan
pairs = st.lists(st.tuples(*[st.sampled_from([0.0, 1.0, NAN])] * 2), max_size=40)


def count(some):
    return Counts.of(*np.reshape(some, (-1, 2)).T)


def test_a_pair_with_a_missing_side_is_not_dry():
    found = Counts.of([1, 0, 0, 1, 1, 1, 0, NAN, 0, NAN], [1, 1, 1, 0, 0, 0, 0, 0, NAN, 1])
    assert found == Counts(hits=1, misses=2, false_alarms=3, correct_negatives=1)


@settings(derandomize=True, max_examples=50)
@given(pairs, pairs)
def test_tables_add_up_and_are_left_unchanged(one, other):
    first = count(one)
    assert first + count(other) == count(one + other)
    assert first == count(one)


def test_scores_equal_the_scores_library():
    generator = np.random.default_rng(0)
    observed = (generator.random(5000) < 0.2).astype(float)
    predicted = np.where(generator.random(5000) < 0.15, 1 - observed, observed)
    observed[::17], predicted[::23] = NAN, NAN
    theirs = BinaryContingencyManager(xr.DataArray(predicted), xr.DataArray(observed))
    assert Counts.of(predicted, observed).scores() == pytest.approx(
        {
            "accuracy": theirs.accuracy().item(),
            "pod": theirs.probability_of_detection().item(),
            "sr": theirs.success_ratio().item(),
            "far": theirs.false_alarm_ratio().item(),
            "fbias": theirs.frequency_bias().item(),
            "f1": theirs.f1_score().item(),
            "csi": theirs.critical_success_index().item(),
            "ets": theirs.equitable_threat_score().item(),
            "hss": theirs.heidke_skill_score().item(),
        },
        abs=1e-12,
    )


# Table 5 of Estébanez-Camarena et al. (2023). Three figures are left out, since no table gives
# them together with the rest of their row. PERSIANN-CCS's POD and SR make F1 0.39, not 0.43, and
# at most 0.934 of Table 3's samples right, not 0.94. IMERG Late's SR and bias need a POD of at
# least 0.779, which makes F1 at least 0.497, not 0.49.
TABLE_5_COLUMNS = ("accuracy", "f1", "pod", "sr", "fbias", "csi")
TABLE_5 = {
    "RainRunner": (0.94, 0.47, 0.78, 0.33, 2.36, 0.30),
    "RainRunner-R": (0.94, 0.46, 0.77, 0.33, 2.34, 0.30),
    "PERSIANN-CCS": (None, None, 0.63, 0.28, 2.26, 0.24),
    "IMERG Early": (0.94, 0.47, 0.73, 0.35, 2.10, 0.31),
    "IMERG Late": (0.95, None, 0.78, 0.37, 2.14, 0.33),
    "IMERG Final": (0.95, 0.52, 0.82, 0.38, 2.16, 0.35),
}


@pytest.mark.parametrize("product", TABLE_5)
def test_scores_equal_the_papers_within_its_rounding(product):
    """The paper prints no counts, so try each table of its validation set near the row's own."""
    row = {k: v for k, v in zip(TABLE_5_COLUMNS, TABLE_5[product], strict=True) if v is not None}
    rainy, dry = 250, 7054  # its Table 3
    tables = [
        Counts(hits, rainy - hits, calls - hits, dry - calls + hits)
        for hits in range(round(row["pod"] * rainy) - 2, round(row["pod"] * rainy) + 3)
        for calls in range(round(row["fbias"] * rainy) - 2, round(row["fbias"] * rainy) + 3)
    ]
    errors = [max(abs(table.scores()[name] - row[name]) for name in row) for table in tables]
    assert min(errors) <= 0.005 + 1e-9


@pytest.mark.parametrize(
    ("table", "blank"),
    [
        (Counts(), "accuracy pod sr far fbias f1 csi ets hss"),
        (Counts(correct_negatives=9), "pod sr far fbias f1 csi ets hss"),
        (Counts(misses=2, correct_negatives=9), "sr far"),
        (Counts(false_alarms=2, correct_negatives=9), "pod fbias"),
        (Counts(hits=7), "ets hss"),
    ],
)
def test_an_empty_denominator_is_blank(table, blank):
    assert [name for name, value in table.scores().items() if np.isnan(value)] == blank.split()


@pytest.mark.parametrize(("predicted", "observed"), [([255], [0]), ([1], [0.4]), ([1, 0], [1])])
def test_nodata_codes_depths_and_unequal_shapes_are_refused(predicted, observed):
    with pytest.raises(ValueError, match=r"rain must be|cannot pair"):
        Counts.of(predicted, observed)
