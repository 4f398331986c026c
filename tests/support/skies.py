"""Made-up imagery that screening takes for weather."""

import numpy as np
from scipy.special import ndtr


def drifting(times, shape, seed=0):
    """A (time, y, x) pattern of smooth waves, spread evenly from 0 to 1, that changes slowly."""
    random = np.random.default_rng(seed)
    number = 2 * np.pi / random.uniform(9, 30, 16)
    direction, phase = random.uniform(0, 2 * np.pi, (2, 16))
    down = np.exp(1j * np.outer(np.arange(shape[0]), number * np.sin(direction)))
    across = np.exp(1j * np.outer(number * np.cos(direction), np.arange(shape[1])))
    phases = np.exp(1j * (phase + np.outer(times, random.uniform(0.3, 0.6, 16))))
    waves = np.array([((down * now) @ across).real for now in phases])
    return ndtr(waves.reshape(len(phases), *shape) / np.sqrt(8))


def clear_sky(shape, seed=0):
    """Warm ground, with a sensor's noise."""
    return np.random.default_rng(seed).normal(295, 0.5, shape)
