import numpy as np
import pytest
from scipy.spatial.distance import cdist

from rainmap.products.merge.kriging import Canvas, Kriging, inverse_distance

KM = np.random.default_rng(0).permutation(np.indices((20, 30)).reshape(2, -1).T)[:25] * 5.0
MM = np.random.default_rng(1).gamma(1, 5, (3, 25))
MM[1, ::4] = MM[2, 1:] = np.nan


def textbook(mm, known, targets):
    def covariance(a, b):
        parts = ((12, 0.3), (52, 0.5), (240, 0.2))
        return sum(share * np.exp(-0.5 * (cdist(a, b) / km) ** 2) for km, share in parts)

    matrix = covariance(KM[known], KM[known]) + 0.25 * np.eye(known.sum())
    return covariance(targets, KM[known]) @ np.linalg.solve(matrix, mm[known])


@pytest.mark.parametrize("day", range(3))
def test_shortcuts_equal_solving_anew_for_each_site_and_pixel(day):
    weights, left_out = Kriging(KM, 40, 0.25).solve(MM[None])
    known = ~np.isnan(MM[day])
    anew = [textbook(MM[day], known & (np.arange(25) != at), KM[[at]])[0] for at in range(25)]
    np.testing.assert_allclose(left_out[0, day], anew, atol=1e-8)
    field = Canvas(KM, np.arange(20) * 5.0, np.arange(30) * 5.0, 40).spread(weights[0, day])
    pixels = np.indices((20, 30)).reshape(2, -1).T * 5.0
    np.testing.assert_allclose(field.ravel(), textbook(MM[day], known, pixels), atol=1e-3)


def test_gauges_alone_are_the_nearest_others_that_reported():
    km = np.array([[0.0, 0], [0, 10], [0, 30], [0, 5]])
    found, nearest = inverse_distance(
        km, np.array([[4, 10, 0, np.nan], [np.nan, 7, *[np.nan] * 2]])
    )
    np.testing.assert_allclose(found[0, :2], [9, 3.2])
    np.testing.assert_allclose(found[1], [7, np.nan, 7, 7])
    np.testing.assert_allclose(nearest[0], [10, 10, 20, 5])
