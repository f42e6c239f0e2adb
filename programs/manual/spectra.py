"""Keeps a corner of each spectrum. Without --copy it is a view, which keeps the whole array."""

import sys

import numpy as np


def spectrum(seed: int) -> np.ndarray:
    image = np.random.default_rng(seed).random((512, 512))
    return np.abs(np.fft.fft2(image))


corners = []
for seed in range(20):
    corners.append(spectrum(seed)[:2, :2])
    if "--copy" in sys.argv:
        corners[-1] = corners[-1].copy()
