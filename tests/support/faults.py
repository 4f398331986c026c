"""Faults to plant in (time, y, x) kelvin. Each changes image `t`, about the middle of the frame."""

import numpy as np


def _part(kelvin, t, rows=None, columns=None):
    down, across = (
        slice(None) if size is None else slice((length - size) // 2, (length + size) // 2)
        for size, length in zip((rows, columns), kelvin.shape[1:], strict=True)
    )
    return t, down, across


def fill(value, rows=None, columns=None):
    def plant(kelvin, t):
        kelvin[_part(kelvin, t, rows, columns)] = value

    return plant


def offset(by, rows=None, columns=None):
    def plant(kelvin, t):
        kelvin[_part(kelvin, t, rows, columns)] += by

    return plant


def noise(sigma, rows=None, columns=None):
    def plant(kelvin, t):
        part = kelvin[_part(kelvin, t, rows, columns)]
        part += np.random.default_rng(t).normal(0, sigma, part.shape)

    return plant


def garbage(rows=None, columns=None):
    def plant(kelvin, t):
        part = kelvin[_part(kelvin, t, rows, columns)]
        part[:] = np.random.default_rng(t).uniform(180, 320, part.shape)

    return plant


def scattered(value, share):
    def plant(kelvin, t):
        kelvin[t][np.random.default_rng(t).random(kelvin.shape[1:]) < share] = value

    return plant


def stuck(rows=None):
    def plant(kelvin, t):
        kelvin[_part(kelvin, t, rows)] = kelvin[_part(kelvin, t - 1, rows)]

    return plant


def remade(change):
    def plant(kelvin, t):
        kelvin[t] = change(kelvin[t].copy())

    return plant


def stripes(kelvin, t):
    kelvin[t, ::3] += 25


FAULTS = {
    **{f"image of {value}": fill(value) for value in (0, 150, 200, 255, 290, 335)},
    **{f"row of {value}": fill(value, rows=1) for value in (-999, 180, 255, 330)},
    "column of 335": fill(335, columns=1),
    "column of 200": fill(200, columns=1),
    "12 rows of 310": fill(310, rows=12),
    "row 25 K warm": offset(25, rows=1),
    "3 rows 30 K cold": offset(-30, rows=3),
    "row of garbage": garbage(rows=1),
    "6 rows of garbage": garbage(rows=6),
    "20 pixels of a row 30 K warm": offset(30, 1, 20),
    "20 pixels of a row of 170": fill(170, 1, 20),
    "6 rows 25 K warm": offset(25, rows=6),
    "6 rows of 180": fill(180, rows=6),
    "stripes": stripes,
    "block of 273.15, 4 pixels": fill(273.15, 4, 4),
    "block of 300, 12 pixels": fill(300, 12, 12),
    "block of 170, 8 pixels": fill(170, 8, 8),
    "block of garbage, 12 pixels": garbage(12, 12),
    "block of 335, 4 pixels": fill(335, 4, 4),
    "block of 255, 6 pixels": fill(255, 6, 6),
    "block of 255, 20 pixels": fill(255, 20, 20),
    "block of 300, 40 pixels": fill(300, 40, 40),
    "block of 190, 40 pixels": fill(190, 40, 40),
    "block 40 K warm, 24 pixels": offset(40, 24, 24),
    "block of garbage, 24 pixels": garbage(24, 24),
    "1% of 255": scattered(255, 0.01),
    "0.1% of 330": scattered(330, 0.001),
    "5% of 200": scattered(200, 0.05),
    "noise of 10 K": noise(10),
    "noise of 25 K": noise(25),
    "garbage": garbage(),
    "stuck image": stuck(),
    "48 stuck rows": stuck(48),
    "image 20 K warm": offset(20),
    "image 40 K cold": offset(-40),
    "60 rows 30 K warm": offset(30, rows=60),
    "image upside down": remade(np.flipud),
    "image 30 pixels east": remade(lambda image: np.roll(image, 30, axis=1)),
    "water vapour image": remade(lambda image: np.minimum(image, 165 + image / 4)),
}
