"""Changes other than nodules, and pairs with no change:  scenes.py masses|part_solid|opacities|patches|nulls...

Each change is painted into the later scan of a `breathe.py` pair.
"""

import argparse
from itertools import product

import numpy as np
from common import CHESTS, DATA, breathed, row
from scipy import ndimage

import lungreg
from lungreg.anatomy import Chest
from lungreg.anatomy.masses import midline
from lungreg.geometry import Image
from lungreg.geometry import morphology as morph
from lungreg.lesions.classes import CHANGED
from lungreg.lesions.patches import points_of
from lungreg.simulation.nodules import Nodule

SCANS = [scan for scan in CHESTS if scan.name.split(".")[0][-4:] in ("0003", "0009", "0014", "0088")]
PATCH_RADII_MM = (8.8, 8.8, 8.8), (23, 5.5, 5.5), (14, 14, 3.5)


def pair_of(scan):
    """Both scans in standard orientation, as copies to paint on."""
    scans = (lungreg.read_scan(breathed(scan, 0.1) / f"{side}.nii.gz").standard() for side in ("fixed", "moving"))
    return [Image(scan.voxels.copy(), scan.grid) for scan in scans]


def on_the_pleura(chest, side, outward, height_mm=0):
    """The last point of one lung (1 left, -1 right) on the way from its middle in a direction."""
    points = points_of(chest.lungs, chest.grid)
    points = points[(points[:, 0] - chest.centre[0]) * side > 0]
    offsets = points - points.mean(0) - [0, 0, height_mm]
    outward = np.array(outward) / np.linalg.norm(outward)
    along = offsets @ outward
    return points[np.where(np.linalg.norm(offsets - along[:, None] * outward, axis=1) < 4, along, -np.inf).argmax()]


def nearest(rows, end, place):
    gaps = [np.linalg.norm([one.get(f"{end}_{axis}", np.inf) for axis in "xyz"] - place) for one in rows]
    return rows[np.argmin(gaps)] if gaps and min(gaps) < 20 else {"change": "missed"}


def false_changes(tracking, *matches):
    return sum(one["change"] in CHANGED and one not in matches for one in tracking.rows())


def masses(scan, side=1):
    """A 24 mm mass against one lung's mediastinum, and 30 ml on the other's ribs."""
    scans = pair_of(scan)
    chest = Chest.of(scans[1])
    inner = on_the_pleura(chest, side, (-side, -0.3, 0), 30) + np.array([8 * side, 0, 0])
    outer = on_the_pleura(chest, -side, (-side, 0.4, 0)) + np.array([8 * side, -3, 0])
    nodules = Nodule(inner, 24, seed=1), Nodule(outer, 41, seed=2)
    painted = []
    for nodule in nodules:
        before = scans[1].voxels.copy()
        nodule.plant(scans[1])
        painted.append((scans[1].voxels - before > 400).sum() * scans[1].grid.voxel_ml)
    tracking = lungreg.track_lesions(scans)
    found = [nearest(tracking.rows(), "later", nodule.centre) for nodule in nodules]
    cells = [
        f"{one['change']}, {one.get('later_mm3', 0) / 1000:.1f} of {ml:.1f} ml"
        for one, ml in zip(found, painted, strict=True)
    ]
    row(scan.name, *cells, false_changes(tracking, *found), tracking.other_summary())
    return tracking


def clear_places(chest, room_mm):
    """A place with room around it in each lung: the right, and the left."""
    spacing = chest.grid.spacing
    clear = morph.erode(chest.lungs, room_mm, spacing) & ~morph.dilate(chest.hu.numpy() > -550, 9, spacing)
    points = points_of(clear, chest.grid)
    return points[np.argsort(points[:, 0])[[len(points) // 10, -len(points) // 10]]]


def open_lung(scan, room_mm):
    """The pair, and its `clear_places` in either scan."""
    scans = pair_of(scan)
    clean = lungreg.register(*scans, region="lungs")
    places = clear_places(clean.chests.fixed, room_mm)
    return scans, (places, clean.map_points(places))


def part_solid(scan):
    """In 16 mm of ground glass a core grows from 4 to 9 mm, and in another it stays at 6 mm."""
    scans, places = open_lung(scan, 18)
    for visit, (one, centres) in enumerate(zip(scans, places, strict=True)):
        for centre, core_mm in zip(centres, ((4, 9)[visit], 6), strict=True):
            Nodule(centre, 16, -550).plant(one)
            Nodule(centre, core_mm).plant(one)
    tracking = lungreg.track_lesions(scans)
    found = [nearest(tracking.rows(), "earlier", place) for place in places[0]]
    figures = "{change}: {earlier_mm3} to {later_mm3}, solid {earlier_solid_mm3} to {later_solid_mm3}"
    row(
        scan.name,
        *(
            figures.format(**one) if "later_solid_mm3" in one and "earlier_solid_mm3" in one else one["change"]
            for one in found
        ),
        false_changes(tracking, *found),
    )
    return tracking


def _opacity(kind, chest, grid):
    """Where it lies in the scan, and its density."""
    lungs, (x, y, z) = chest.mask_on(grid).voxels > 0, grid.points().numpy() - chest.centre[:, None, None, None]
    right = lungs & (x < 0)
    if kind.endswith("effusion"):
        return right & (y > y[right].max() - (8 if kind.startswith("thin") else 25)), 10
    if kind == "rind":
        centre = on_the_pleura(chest, -1, (-1, 0, 0)) - chest.centre
        near = np.sqrt((x - centre[0]) ** 2 + (y - centre[1]) ** 2 + (z - centre[2]) ** 2) < 45
        return right & near & ~morph.erode(morph.close(lungs, 8, grid.spacing), 5, grid.spacing), 30
    if kind == "lost apex":
        return right & (z > z[right].max() - 55), 30
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=grid.shape), 5 / grid.spacing)
    centre = on_the_pleura(chest, -1, (-1, 0.5, 0), -20) - chest.centre
    if kind == "small patch":  # a disc on the pleura, which is no lump
        return right & (np.hypot(y - centre[1], z - centre[2]) < 12) & (x < centre[0] + 5), 0
    distance = np.sqrt((x - centre[0]) ** 2 + (y - centre[1]) ** 2 + ((z - centre[2]) / 1.5) ** 2)
    return right & (distance + 6 * noise / noise.std() < 45), {"consolidation": 0, "ground glass": -600}[kind]


def _paint(voxels, region, hu, spacing):
    """Make the region this dense, and say how many ml of lung that changed."""
    share = ndimage.gaussian_filter(region.astype(np.float32), 0.7 / spacing)
    painted_ml = ((share > 0.5) & (voxels < min(hu - 130, -400))).sum() * spacing.prod() / 1000
    voxels[:] = voxels + share * np.maximum(hu - voxels, 0)
    return painted_ml


def with_opacity(scan, kind):
    """The pair, and how many ml of lung were painted over."""
    scans = pair_of(scan)
    later = scans[1]
    region, hu = _opacity(kind, Chest.of(later), later.grid)
    return scans, _paint(later.voxels, morph.grow(region), hu, later.grid.spacing)


def patches(scans, seed=0):
    """Balls, bands and plates of 2 to 3 ml, solid and of ground glass, anywhere. Gives how many go unlisted."""
    later, rng, places = scans[1], np.random.default_rng(seed), []
    chest = Chest.of(later)
    lungs, points = morph.grow(chest.mask_on(later.grid).voxels > 0), points_of(morph.shrink(chest.lungs), chest.grid)
    for radii_mm, hu in product(PATCH_RADII_MM, (0, -550)):
        for place in rng.permutation(points):
            if all(np.linalg.norm(place - other) > 60 for other in places):
                part = later.crop(box := later.grid.box(place + np.array([[-30], [30]])))
                offsets = (part.grid.points().movedim(0, -1).numpy() - place) / rng.permutation(radii_mm)
                paint = (np.linalg.norm(offsets, axis=-1) < 1) & lungs[box], hu, later.grid.spacing
                if _paint(part.voxels.copy(), *paint) > 2:
                    _paint(part.voxels, *paint)
                    places.append(place)
                    break
    tracking = lungreg.track_lesions(scans)
    listed = [[one[axis] for axis in "xyz"] for one in tracking.other_rows()]
    listed += [site.places[1] for site in tracking.sites if site.changes[0].name != "stable"]
    silent = sum(np.linalg.norm(np.reshape(listed, (-1, 3)) - place, axis=1).min(initial=99) > 20 for place in places)
    row(f"{silent} of {len(places)} in silence", tracking.summary(), tracking.other_summary())
    return silent, len(places)


def with_a_shrunken_lung(scan, loss=0.25):
    """The pair, with the later right lung drawn up towards its apex, and how many ml that takes from it."""
    scans = pair_of(scan)
    later = scans[1]
    lungs = Chest.of(later).mask_on(later.grid).voxels > 0
    (slices, rows, columns), middle = np.indices(lungs.shape, np.float32), midline(lungs)
    below_apex = np.maximum(morph.box_around(lungs)[0].stop - slices, 0)
    stretch = loss / (1 - loss) * np.clip((middle - columns) * later.grid.spacing[2] / 20, 0, 1)
    later.voxels[:] = ndimage.map_coordinates(
        later.voxels, [slices - stretch * below_apex, rows, columns], order=1, mode="nearest"
    )
    return scans, loss * lungs[..., :middle].sum() * later.grid.voxel_ml


def opacities(scan):
    for kind in (
        "consolidation",
        "ground glass",
        "effusion",
        "thin effusion",
        "rind",
        "lost apex",
        "small patch",
        "volume",
    ):
        scans, painted_ml = with_a_shrunken_lung(scan) if kind == "volume" else with_opacity(scan, kind)
        tracking = lungreg.track_lesions(scans)
        row(scan.name, kind, f"{painted_ml:.1f} ml", tracking.verdict, tracking.other_summary(), tracking.summary())


def in_thick_slices(scan, slice_mm):
    scan = scan.standard()
    count = round(slice_mm / scan.grid.spacing[0])
    shape = (len(scan.voxels) // count, *scan.grid.shape[1:])
    voxels = scan.voxels[: shape[0] * count].reshape(shape[0], count, *shape[1:]).mean(1, dtype=np.float32)
    return Image(voxels, scan.grid.window([(count - 1) / 2, 0, 0], shape, [count, 1, 1]))


def null_pairs():
    """Real pairs in which nothing is known to have changed."""
    followup, cone_beam = (
        [DATA / name / f"{side}.nii.gz" for side in ("fixed", "moving")] for name in ("followup_pair", "cone_beam_pair")
    )
    yield "cone_beam_pair", cone_beam
    for phases in (("10", "60"), ("00", "50"), ("30", "40")):
        yield f"popi_4dct {' and '.join(phases)}", [DATA / "popi_4dct/dicom" / phase for phase in phases]
    yield "followup_pair", followup
    for slice_mm in (5, 10):
        yield (
            f"followup_pair in {slice_mm} mm slices",
            [in_thick_slices(lungreg.read_scan(one), slice_mm) for one in followup],
        )


def nulls():
    """Each pair as it is; then with a new 15 mm nodule, which shows that a change could have been seen."""
    for name, files in null_pairs():
        scans = [lungreg.read_scan(one).standard() for one in files]
        tracking = lungreg.track_lesions(scans)
        chest, later = tracking.chests[1], Image(scans[1].voxels.copy(), scans[1].grid)
        place = clear_places(chest, 15)[1]
        Nodule(place, 15).plant(later)
        control = nearest(lungreg.track_lesions([scans[0], later]).rows(), "later", place)["change"]
        row(name, tracking.verdict, false_changes(tracking), tracking.summary(), tracking.other_summary(), control)


SETS = {
    "masses": lambda: [masses(scan, side) for scan in SCANS for side in (1, -1)],
    "part_solid": lambda: [part_solid(scan) for scan in SCANS],
    "opacities": lambda: [opacities(scan) for scan in SCANS[2:]],
    "patches": lambda: [patches(pair_of(scan), seed) for seed, scan in enumerate(SCANS)],
    "nulls": nulls,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", choices=SETS)
    for chosen in parser.parse_args().sets:
        SETS[chosen]()
