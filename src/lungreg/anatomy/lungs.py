"""The lung mask of a scan in standard orientation, at about 3 mm."""

from __future__ import annotations

import numpy as np

from lungreg.anatomy.hounsfield import AERATED_HU, GAS_HU, PADDING_HU
from lungreg.geometry import morphology as morph
from lungreg.geometry.grid import Array

MIN_LUNG_ML = 60
LEAST_CORE_SHARE = 0.3  # of the air that a lung joins; less means a leak to the air around the patient
MOST_LUNG_AROUND = 0.3  # of what surrounds an airway
MOST_OPEN = 0.17  # of that, reached without crossing a wall; real airways have up to 0.12, and dark rims 0.2 or more
WALL_CONTRAST_HU = 100  # over the lungs' median; the thinnest wall adds more to a coarse voxel


def _enclosed(hu: Array) -> Array:
    """Voxels with the body on two opposite sides in their slice. A couch's shell is too thin, or apart."""
    labels, counts = morph.components(morph.shrink(hu[::2] > AERATED_HU, (1, 2))[:, ::2, ::2])
    tissue = labels == max(counts.argmax(), 1)
    enclosed = np.zeros_like(tissue)
    for axis in (1, 2):
        place = np.arange(1, tissue.shape[axis] + 1, dtype=np.int16).reshape((-1,) + (1,) * (2 - axis))
        last, first = ((tissue * order).max(axis, keepdims=True) for order in (place, place[::-1]))
        enclosed |= (place < last) & (place[::-1] < first)
    return enclosed.repeat(2, 2).repeat(2, 1).repeat(2, 0)[tuple(map(slice, hu.shape))]


def _cores(hu: Array, air: Array, voxel_ml: float) -> Array | None:
    """The lungs' interiors. Eroding first cuts them loose from bowel gas, padding and outside air."""
    enclosed = _enclosed(hu)
    seeds = morph.shrink(air & (enclosed | (hu > -940)))
    labels, counts = morph.components(seeds)
    members, values = labels[seeds], hu[seeds]
    held, total, power = (np.bincount(members, w, len(counts)) for w in (enclosed[seeds], values, values**2))
    mean, share = total / np.maximum(counts, 1), held / np.maximum(counts, 1)
    textured = power / np.maximum(counts, 1) - mean**2 > 15**2  # foam and gas hold no vessels
    score = held * share * textured * np.clip((mean - GAS_HU) / 50, 0, 1)
    main = score.argmax()
    if score[main] * voxel_ml < MIN_LUNG_ML / 6 or counts[main] * voxel_ml < MIN_LUNG_ML:
        return None
    cores = labels == main
    levels = morph.box_around(cores)[:2]  # the other lung lies beside it, unlike a couch or the bowel
    beside = np.bincount(labels[levels][seeds[levels]], minlength=len(counts)) / np.maximum(counts, 1)
    alike = (score > 0) & (share > 0.6 * share[main]) & (beside > 0.3) & (counts * voxel_ml > 5)
    # A second lung is large; a small piece must also be denser than bowel gas.
    for label in np.flatnonzero(alike & ((counts > 0.2 * counts[main]) | (mean > max(mean[main] - 30, -850)))):
        part = labels == label
        if counts[label] > 0.2 * counts[main] or np.percentile(hu[part], 25) > -900:
            cores |= part
    return cores


def _up_to_the_rim(cores: Array, air: Array) -> Array:
    """The cores with all air that they join, since no wall encloses a lung that the field of view cuts open."""
    labels, counts = morph.components(morph.shrink(air))
    held = np.bincount(labels[cores], minlength=len(counts))
    return np.asarray(cores | ((held > LEAST_CORE_SHARE * counts) & (counts > 0))[labels])


def _is_walled(part: Array, lungs: Array, aerated: Array) -> bool:
    """An airway lies in soft tissue, behind a wall. A rim of trapped air or of emphysema opens into more lung."""
    near = morph.grow(morph.grow(part))
    around = morph.grow(near) & ~near
    for _ in range(3):
        part = morph.grow(part) & aerated
    return bool(lungs[around].mean() < MOST_LUNG_AROUND and part[around].mean() < MOST_OPEN)


def _airways(hu: Array, lungs: Array, spacing: Array) -> Array:
    """The trachea and main bronchi: darker than the lungs, and too narrow to be one."""
    lung_hu = np.median(hu[::2, ::2, ::2][lungs[::2, ::2, ::2]])
    lumen_hu = min(-800, (lung_hu - 1000) / 2 + 15)
    bulk = morph.dilate(morph.erode(morph.close(lungs, 3, spacing), 15, spacing), 16, spacing)
    lumen = lungs & (hu < lumen_hu)
    labels, counts = morph.components(lumen & ~bulk)
    large = np.flatnonzero(counts * spacing.prod() > 1000)
    airways = np.zeros_like(lungs)
    for label in large[np.argsort(-counts[large])][:6]:
        part = labels == label
        box = morph.box_around(part, 3)
        if _is_walled(part[box], lungs[box], lungs[box] & (hu[box] < lung_hu + WALL_CONTRAST_HU)):
            airways |= part
    if not airways.any():
        return airways
    box = morph.box_around(airways, 20 / spacing)
    near = airways[box]
    for _ in range(round(9 / spacing.min())):
        near = morph.grow(near) & lumen[box]
    airways[box] = morph.grow(morph.grow(morph.grow(near, (1, 2)), (0, 1)), (0, 2))
    return airways


def threshold_lungs(hu: Array, spacing: Array, round_field: bool = False) -> Array | None:
    """Both lungs with their vessels and without the large airways; None if there are none."""
    air = (hu < AERATED_HU) & (hu > PADDING_HU)
    cores = _cores(hu, air, spacing.prod() / 1000)
    if cores is None:
        return None
    cores = _up_to_the_rim(cores, air) if round_field else cores
    box = morph.box_around(cores, 20 / spacing)
    lungs, air = cores[box], air[box]
    for _ in range(2):
        lungs = morph.grow(lungs) & air
    thin = air & ~morph.grow(morph.shrink(air))  # the lungs' sharp rims, but not a gas bubble beside them
    for _ in range(round(9 / spacing.min())):
        lungs |= morph.grow(lungs) & thin
    airways = _airways(hu[box], lungs, spacing)
    labels, counts = morph.components(lungs & ~airways)
    lungs = (counts * spacing.prod() > 10_000)[labels]
    if not lungs.any():
        return None
    # Vessels are closed over. Fat, as between the lungs in front of the heart, is not lung.
    lungs = morph.close(lungs, 6, spacing) & ~airways
    mask = np.zeros_like(cores)
    mask[box] = morph.fill_holes(lungs)
    return mask
