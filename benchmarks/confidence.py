"""Whether the confidence map finds a ball of a good field that is moved by 5 mm:  confidence.py

The scans are real, and the error is simulated. Each figure is an area under the ROC curve, within the lungs.
"""

import numpy as np
import torch
from common import DATA, pair_files, popi_pair, row
from scipy.stats import mannwhitneyu

import lungreg
from lungreg.geometry import Deformation
from lungreg.registration.checks.measures import measure

ERROR_MM, RADIUS_MM, FADE_MM, PLACES = 5.0, 30.0, 15.0, 10


def area_under_curve(result, rng):
    chest, forward = result.chests.fixed, result.forward
    centre = torch.tensor(chest.grid.index_to_world(rng.choice(np.argwhere(chest.lungs)))).float().view(3, 1, 1, 1)
    way = torch.nn.functional.normalize(torch.tensor(rng.normal(size=3)).float(), dim=0).view(3, 1, 1, 1)

    def ball(grid):
        return ((RADIUS_MM + FADE_MM - (grid.points() - centre).norm(dim=0)) / FADE_MM).clamp(0, 1)

    spoilt = Deformation(forward.vectors + ERROR_MM * way * ball(forward.grid), forward.grid)
    _, confidence = measure(result.chests, spoilt, result.inverse)
    share = ball(chest.grid).numpy()
    good, bad = (confidence.voxels[chest.lungs & (share == value)] for value in (0, 1))
    return mannwhitneyu(good, bad).statistic / len(good) / len(bad)


if __name__ == "__main__":
    row("pair", "mean", "worst")
    for name, folder in {"followup_pair": DATA / "followup_pair", "popi_4dct": popi_pair()}.items():
        result = lungreg.register(*pair_files(folder)[0])
        areas = [area_under_curve(result, np.random.default_rng(seed)) for seed in range(PLACES)]
        row(name, float(np.mean(areas)), float(min(areas)))
