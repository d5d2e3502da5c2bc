"""Slow transcriptions of formulas, which several tests compare against."""

import numpy as np


def slow_projection(shifted, mass, low, high):
    atoms = len(mass)
    out = np.zeros(atoms)
    for value, share in zip(shifted, mass, strict=True):
        position = (min(max(value, low), high) - low) / (high - low) * (atoms - 1)
        for i in range(atoms):
            out[i] += share * max(0, 1 - abs(position - i))
    return out
