"""Outlines and their figures, against shapes of known size."""

import numpy as np
import pytest
from helpers import OBLIQUE
from scipy import ndimage

from lungreg.anatomy import Chest
from lungreg.anatomy.masses import with_masses
from lungreg.geometry import Grid, Image
from lungreg.geometry.distance import gap
from lungreg.lesions.classes import by_volume
from lungreg.lesions.kinds import smallest_mm
from lungreg.lesions.marked import as_drawn, at_point
from lungreg.lesions.rows import lung_rads_growth
from lungreg.simulation.nodules import Nodule

GRID = Grid.from_itk((150, 150, 70), (0.8, 0.8, 1.5), (-60, -60, -52), np.eye(3))
X, Y, Z = GRID.points().numpy()
WALL_X = 44


def chest_with(*nodules, shape=None):
    """A block of lung against a flat wall. `shape` is a further mask of soft tissue."""
    solid = (X > WALL_X) if shape is None else (X > WALL_X) | shape
    hu = -850 + 880 * ndimage.gaussian_filter(solid.astype(np.float32), 0.5)
    scan = Image((hu + np.random.default_rng(0).normal(0, 20, GRID.shape)).astype(np.float32), GRID)
    for nodule in nodules:
        nodule.plant(scan)
    return Chest.of(scan, Image(~solid, GRID))


def ball(radius, x=0, y=0, z=0):
    return (X - x) ** 2 + (Y - y) ** 2 + (Z - z) ** 2 < radius**2


def mm3(mask):
    return mask.sum() * GRID.spacing.prod()


def test_distances_are_scipys_up_to_the_limit():
    mask = np.random.default_rng(0).random(OBLIQUE.shape) > 0.995
    exact = (ndimage.distance_transform_edt(~mask, OBLIQUE.spacing) - OBLIQUE.spacing.min() / 2).clip(min=0)
    found = gap(mask, 6.0, OBLIQUE)
    assert found[exact <= 6] == pytest.approx(exact[exact <= 6], abs=0.02)
    assert (exact > 6).any() and (found[exact > 6.02] > 6).all()


@pytest.mark.parametrize(("diameter", "hu"), [(4, 30), (8, 30), (20, 30), (50, 30), (10, -500)])
def test_volumes_count_partial_voxels(diameter, hu):
    nodule = Nodule(np.array([-5.3, 0, 0.4]), diameter, hu, seed=diameter)
    lesion = at_point(chest_with(nodule), nodule.centre + 0.8)
    assert lesion.volume_mm3 == pytest.approx(nodule.volume_mm3, rel=0.12)
    assert lesion.mass_mg == pytest.approx(nodule.volume_mm3 * (1 + hu / 1000), rel=0.15)
    assert lesion.solid_mm3 == pytest.approx(nodule.volume_mm3 * (hu > -300), rel=0.12, abs=3)


SPICULES = (np.minimum.reduce([np.hypot(X, Y), np.hypot(Y, Z), np.hypot(X, Z)]) < 1.2) & ball(22)
SHAPES = {  # the tissue that is painted, the lesion within it, and a point of that
    "lobed": (lobes := ball(10) | ball(8, x=-11) | ball(7, y=10, z=4), lobes, (0, 0, 0)),
    "spiculated": (ball(11) | SPICULES, ball(11), (3, 0, 0)),
    "cavitary": (ball(16) & ~ball(9), ball(16), (12, 0, 0)),
    "on a vessel": (ball(9) | (np.hypot(X, Y - 8) < 2.5), ball(9), (0, 0, 0)),
    "on the pleura": (dome := ball(22, x=WALL_X - 4) & (X <= WALL_X), dome, (35, 0, 0)),
}


@pytest.mark.parametrize("name", SHAPES)
def test_any_shape_is_outlined_whole_from_one_point(name):
    painted, truth, point = SHAPES[name]
    lesion = at_point(chest_with(shape=painted), np.array(point, float))
    found = lesion.mask_on(GRID) > 0.5
    assert 2 * (found & truth).sum() / (found.sum() + truth.sum()) > 0.9
    assert lesion.volume_mm3 == pytest.approx(mm3(truth), rel=0.12)
    assert lesion.solid_mm3 == pytest.approx(mm3(truth & painted), rel=0.12)


def test_a_core_that_grows_in_steady_ground_glass_has_grown():
    centre = np.zeros(3)
    earlier, later = (at_point(chest_with(Nodule(centre, 16, -550), Nodule(centre, core)), centre) for core in (4, 9))
    assert [earlier.volume_mm3, later.volume_mm3] == pytest.approx([np.pi / 6 * 16**3] * 2, rel=0.15)
    assert [earlier.solid_mm3, later.solid_mm3] == pytest.approx([np.pi / 6 * 4**3, np.pi / 6 * 9**3], rel=0.25)
    assert later.mass_mg - earlier.mass_mg == pytest.approx(np.pi / 6 * (9**3 - 4**3) * 0.58, rel=0.3)
    assert [by_volume(*pair).name for pair in ((earlier, later), (later, earlier))] == ["grown", "shrunk"]


def test_axial_diameters_ignore_the_length_from_head_to_foot():
    along, across = (X + Y) / 2**0.5, (X - Y) / 2**0.5
    shape = (along / 15) ** 2 + (across / 9) ** 2 + (Z / 22) ** 2 < 1
    chest = chest_with(shape=shape)
    for lesion in (at_point(chest, np.zeros(3)), as_drawn(chest, Image(shape, GRID))):
        assert (lesion.long_mm, lesion.short_mm) == pytest.approx((30, 18), abs=1)


def test_a_class_never_contradicts_its_volumes():
    chest = chest_with()
    lesions = [
        as_drawn(chest, Image(ball(radius)[25:45], GRID.window([25, 0, 0], (20, 150, 150))))
        for radius in np.geomspace(1.6, 9, 24)
    ]
    seen = set()
    for earlier in lesions:
        for later in lesions:
            change, ratio = by_volume(earlier, later), later.volume_mm3 / earlier.volume_mm3
            within_error = abs(later.volume_mm3 - earlier.volume_mm3) <= np.hypot(earlier.error_mm3, later.error_mm3)
            assert {
                "grown": ratio >= 1.25 and not within_error,
                "shrunk": ratio <= 0.8 and not within_error,
                "stable": 0.8 < ratio < 1.25 and within_error,
                "unassessed": bool(change.note),
            }[change.name]
            seen.add(change.name)
    assert len(seen) == 4


def test_the_smallest_lesion_follows_the_voxels():
    sizes = [
        smallest_mm(GRID.window([0] * 3, (9, 9, 9), step / GRID.spacing))
        for step in ([1, 0.7, 0.7], [5, 0.7, 0.7], [6, 5, 5])
    ]
    assert sizes == pytest.approx([2.4, 5.8, 11.3], abs=0.1)


@pytest.mark.parametrize(
    ("diameters", "days_ago", "answer"),
    [
        ([6, 7.6], [300], "yes"),
        ([6, 7.5], [300], "no"),
        ([6, 7.6], [1095], "no"),
        ([6, 12], [730], "yes"),
        ([6, 7, 8], [240, 120], "yes"),
        ([6, 7, 8], [600, 300], "no"),
        ([6, 7.6], [None], None),
        ([6, 6.5], [None], "no"),
    ],
)
def test_lung_rads_growth_is_over_a_millimetre_and_a_half_within_a_year(diameters, days_ago, answer):
    assert lung_rads_growth(diameters, days_ago) == answer


def test_lung_rads_growth_is_not_claimed_within_a_pixel():
    assert [lung_rads_growth([20, now], [100], pixel_mm=5) for now in (21, 23, 26)] == ["no", None, "yes"]


def test_the_lung_mask_takes_in_a_mass_on_the_pleura_and_little_else(phantom):
    scan = phantom.scan(0).standard()
    scan = Image(scan.voxels.copy(), scan.grid)
    clean = Chest.of(scan)
    points = clean.grid.index_to_world(np.argwhere(clean.lungs))
    Nodule(points[points[:, 0].argmax()] + np.array([-12, 0, 10]), 44).plant(scan)
    chest = Chest.of(scan)
    whole, lost = with_masses(chest.lungs, chest.hu.numpy(), chest.grid), clean.lungs & ~chest.lungs
    assert lost.sum() * chest.grid.voxel_ml > 20 and whole[lost].mean() > 0.85
    assert (whole & ~with_masses(clean.lungs, clean.hu.numpy(), clean.grid)).sum() < 0.2 * lost.sum()
