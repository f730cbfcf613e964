"""Small images of digits, drawn as pen strokes with a shaky hand."""

import numpy as np
from numpy.typing import NDArray

SIDE = 16

# Each digit is one stroke through points (x, y) of a 5 x 9 grid, counted from the top left.
_STROKES = (
    "20 01 07 28 47 41 20",
    "12 20 28",
    "01 20 41 43 08 48",
    "01 20 42 24 46 28 07",
    "38 30 05 45",
    "40 00 04 23 45 47 28 07",
    "30 12 06 28 46 34 15",
    "00 40 18",
    "20 02 46 28 06 42 20",
    "43 24 02 20 42 36 18",
)


def draw_digits(count: int, seed: int) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Images of shape (count, 1, SIDE, SIDE), white on black, and their labels."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(count) % len(_STROKES)
    images = np.empty((count, 1, SIDE, SIDE), np.uint8)
    for digit, stroke in enumerate(_STROKES):
        chosen = labels == digit
        points = np.array([complex(int(xy[0]) - 2, int(xy[1]) - 4) for xy in stroke.split()])
        images[chosen, 0] = _ink(_shake(points, int(chosen.sum()), rng), rng)
    return images, labels


def _shake(points: NDArray[np.complex128], count: int, rng: np.random.Generator) -> NDArray[np.complex128]:
    """Copies of a stroke, each jittered, stretched, turned and shifted. Points are x + iy in pixels."""

    def noise(width: int) -> NDArray[np.complex128]:
        return np.asarray(rng.normal(size=(count, width)) + 1j * rng.normal(size=(count, width)))

    jittered = points + 0.4 * noise(len(points))
    wide, tall = rng.uniform(1.1, 1.9, (count, 1)), rng.uniform(1.0, 1.4, (count, 1))
    turn = np.exp(1j * rng.normal(0, 0.18, (count, 1)))
    centre = (SIDE - 1) / 2 * (1 + 1j) + 0.6 * noise(1)
    return np.asarray((wide * jittered.real + 1j * tall * jittered.imag) * turn + centre)


def _ink(strokes: NDArray[np.complex128], rng: np.random.Generator) -> NDArray[np.uint8]:
    """Shade each pixel by its distance from the nearest segment."""
    pixels = np.arange(SIDE) + 1j * np.arange(SIDE)[:, None]
    distance = np.full((len(strokes), SIDE, SIDE), np.inf)
    corners = strokes.T[:, :, None, None]
    for start, step in zip(corners, np.diff(corners, axis=0), strict=False):
        along = np.clip(((pixels - start) / step).real, 0, 1)
        distance = np.minimum(distance, np.abs(pixels - start - along * step))
    pen = rng.uniform(1.0, 1.6, (len(strokes), 1, 1))
    return np.asarray(np.rint(255 * np.clip(pen - distance, 0, 1)), np.uint8)
