"""Lungs that slide 20 mm along still ribs, with a tumour that goes with the one or the other:  sliding.py

The scans are real. The breath and the tumours are simulated.
"""

import numpy as np
import torch
from common import CHESTS, row

import lungreg
from lungreg.anatomy import Chest
from lungreg.geometry import Image
from lungreg.geometry import morphology as morph
from lungreg.geometry.sampling import resample
from lungreg.simulation.breathing import Breath, exhale

SLIDE = Breath(diaphragm_mm=20 / 0.9, ribs=0, ripple_mm=0.3, noise_hu=15)
SUNK = 0.3  # of its radius, the tumour's ball would lie in the wall


def ribs_of(chest):
    """Bone within 15 mm of the lungs, less the spine and the sternum, on the scan's own grid."""
    grid = chest.scan.grid
    near = morph.dilate(chest.lungs, 15, chest.grid.spacing) & ~chest.filled_lungs
    near &= ~morph.erode(chest.cavity, 6, chest.grid.spacing)
    aside = (grid.points()[0] - chest.centre[0]).abs().numpy() > 35
    return (resample(torch.from_numpy(near), chest.grid, grid).numpy() > 0.3) & (chest.scan.voxels > 200) & aside


def place_on_the_wall(chest, side, radius_mm):
    """Low in one lung, on its outer wall."""
    points = chest.points_in(chest.lungs, 50_000)
    level = points[np.abs(points[:, 2] - np.percentile(points[:, 2], 30)) < 3]
    middle = level[np.abs(level[:, 1] - np.median(level[:, 1])) < 4]
    outermost = middle[(side * middle[:, 0]).argmax()]
    return outermost - [side * radius_mm * (1 - SUNK), 0, 0]


def place_at_the_spine(chest, side, radius_mm):
    """Low in one lung, against the vertebral body."""
    points = chest.points_in(chest.lungs, 200_000)
    points = points[side * (points[:, 0] - chest.midline_x) > 0]
    level = points[np.abs(points[:, 2] - np.percentile(points[:, 2], 25)) < 3]
    beside = level[np.abs(level[:, 1] - (level[:, 1].max() - 35)) < 4]
    return beside[(side * beside[:, 0]).argmin()] + [side * radius_mm * (1 - SUNK), 0, 0]


def with_tumour(scan, centre, radius_mm):
    distance = (scan.grid.points() - torch.tensor(centre).float()[:, None, None, None]).norm(dim=0).numpy()
    share = ((radius_mm - distance) / 2 + 0.5).clip(0, 1)
    return Image(np.maximum(scan.voxels, scan.voxels + share * (30 - scan.voxels)).astype(np.float32), scan.grid)


def sliding_pair(scan, seed, radius_mm=10.0, place=place_on_the_wall):
    """(exhaled, inhaled), the ribs' points, and for each tumour its points in the first and their true places."""
    chest, rng = Chest.of(scan), np.random.default_rng(seed)
    loose, fixed = (place(chest, side, radius_mm) for side in rng.permutation([-1, 1]))
    ribs, grid = ribs_of(chest), chest.scan.grid
    inhaled = with_tumour(chest.scan, loose, radius_mm)
    breath = exhale(Chest(inhaled, chest.grid, chest.hu, chest.fraction, chest.source, chest.coverage), SLIDE, rng)
    still = morph.grow(ribs) & (chest.scan.voxels > -100)
    exhaled = Image(np.where(still, chest.scan.voxels, breath.scan.voxels), grid)

    ball = rng.uniform(-radius_mm, radius_mm, (2000, 3))
    ball = ball[np.linalg.norm(ball, axis=1) < radius_mm]
    in_lung = [c + ball for c in (loose, fixed)]
    in_lung = [p[chest.lungs[tuple(chest.grid.world_to_index(p).round().astype(int).T)]] for p in in_lung]
    risen = breath.lung_motion.inverse(breath.lung_motion.grid).map_points(in_lung[0])
    tumours = {"sliding": (risen, in_lung[0]), "fixed": (in_lung[1], in_lung[1])}
    scans = with_tumour(exhaled, fixed, radius_mm), with_tumour(inhaled, fixed, radius_mm)
    return scans, grid.index_to_world(np.argwhere(ribs)[::5]), tumours, breath.landmarks(500, rng)


def figures(result, ribs, tumours, landmarks):
    """The share of still ribs, of all and of the lower half; the mean error in each tumour, and in the lungs."""
    still = np.linalg.norm(result.map_points(ribs) - ribs, axis=1) < 3
    in_tumours = [np.linalg.norm(result.map_points(start) - end, axis=1).mean() for start, end in tumours.values()]
    in_lungs = np.linalg.norm(result.map_points(landmarks[0]) - landmarks[1], axis=1).mean()
    return [still.mean(), still[ribs[:, 2] < np.median(ribs[:, 2])].mean(), *in_tumours, in_lungs]


if __name__ == "__main__":
    row("tumour", "scan", "ribs under 3 mm", "lower ribs", "sliding tumour", "fixed tumour", "lungs", "verdict")
    for diameter_mm, place in ((20, place_on_the_wall), (12, place_on_the_wall), (20, place_at_the_spine)):
        for number, chest in enumerate(CHESTS):
            scans, *truth = sliding_pair(lungreg.read_scan(chest), number, diameter_mm / 2, place)
            result, tumour = lungreg.register(*scans), f"{diameter_mm} mm, {place.__name__}"
            row(tumour, chest.name[:-7], *map(float, figures(result, *truth)), result.verdict)
