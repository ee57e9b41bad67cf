"""Lung function: `python benchmarks/function.py shares textured real speed`.

`shares` paints regions of trapped air and emphysema into real chests, and breathes them out.
The truth is what was painted.
`textured` lays the lungs' own texture over the paint, so that many of a region's voxels are not of its class.
"""

import subprocess
import sys
import tempfile
import time

import numpy as np
import SimpleITK as sitk
from common import CHESTS, DATA, TOOLS, breathed, copd_vessels, load_points, lungs_of, pair_files, row, tuning_pairs
from scipy import ndimage

import lungreg

sys.path.insert(0, str(TOOLS))
import breathe
import transplant

CLASSES = ("normal", "fsad", "emphysema")
PARENCHYMA_HU = {"inspiration": [-860, -900, -975], "expiration": [-730, -890, -940]}
VESSEL_HU = -600
# For each chest: the regions' shape, the shares of fSAD and of emphysema, whether they keep their vessels, the noise in
# HU, and the motion, which is a depth for `breathe.py` or a patient for `transplant.py`.
CASES = [
    ("slabs", 0.3, 0.2, True, 20, 0.25),
    ("slabs", 0.2, 0.3, False, 40, "copd02"),
    ("wedges", 0.2, 0.25, True, 30, "copd03"),
    ("wedges", 0.25, 0.1, False, 10, 0.3),
    ("balls", 0.1, 0.1, True, 40, 0.2),
    ("balls", 0.15, 0.15, False, 20, "copd04"),
    ("patches", 0.3, 0.15, True, 30, "copd05"),
    ("patches", 0.35, 0.35, True, 40, 0.15),
]


def like(image, array):
    made = sitk.GetImageFromArray(array)
    made.CopyInformation(image)
    return made


def disease(lungs, spacing, shape, fsad, emphysema, rng):
    """1 for fSAD and 2 for emphysema: each takes the lung that ranks first for it."""
    mm = np.indices(lungs.shape, np.float32) * spacing[:, None, None, None]
    up, back, left = mm - mm[:, lungs].mean(1)[:, None, None, None]
    patches = ndimage.gaussian_filter(rng.standard_normal(lungs.shape, np.float32), 15 / spacing)
    ranks = {
        "slabs": [up, -up],
        "wedges": [up - back + 1000 * (left < 0), back / 2 - up + 1000 * (left > 0)],
        "balls": [up**2 + back**2 + (left - side) ** 2 for side in (70, -70)],
        "patches": [patches, -patches],
    }[shape]
    chosen = [rank < np.quantile(rank[lungs], share) for rank, share in zip(ranks, (fsad, emphysema), strict=True)]
    return (np.select(chosen, [1, 2]) * lungs).astype(np.uint8)


def breath_out(scan, mask, motion, rng):
    """The transform from the expiration to the inspiration."""
    if isinstance(motion, float):
        return sitk.DisplacementFieldTransform(breathe.exhale_field(mask, motion, rng))
    landmarks = transplant.scaled_onto(mask, load_points(DATA / f"real_motions/tune/{motion}.csv"))
    return sitk.DisplacementFieldTransform(transplant.backward_field(scan, *landmarks))


def diseased_pair(number, textured):
    """Both scans, and each class's share of the expiration's lung: as painted, and by its noiseless voxels."""
    shape, fsad, emphysema, has_vessels, noise_hu, motion = CASES[number]
    rng, path = np.random.default_rng(number), CHESTS[number]
    scan = sitk.DICOMOrient(sitk.ReadImage(path, sitk.sitkFloat32), "LPS")
    mask = sitk.DICOMOrient(sitk.ReadImage(lungs_of(path)) > 0, "LPS")
    hu = sitk.GetArrayFromImage(scan)
    lungs = (sitk.GetArrayFromImage(mask) > 0) & (lungreg.segment(scan).voxels > 0)  # without the trachea
    regions = disease(lungs, np.array(scan.GetSpacing()[::-1]), shape, fsad, emphysema, rng)
    floor = np.percentile(hu[lungs], 60) if textured else VESSEL_HU
    solid = np.clip((hu - floor) / (40 - floor), 0, 1) * (textured or has_vessels or regions == 0)
    transform = breath_out(scan, mask, motion, rng)

    def exhaled(image, interpolation=sitk.sitkNearestNeighbor, outside=0):
        return sitk.GetArrayFromImage(
            sitk.Resample(image, scan, transform, interpolation, outside, image.GetPixelID(), outside != 0)
        )

    def painted(breath, hu, lungs, regions, solid):
        level = np.take(PARENCHYMA_HU[breath], regions)
        return np.where(lungs, level + solid * (40 - level), hu)

    inspired = painted("inspiration", hu, lungs, regions, solid)
    inside, regions, dark = (exhaled(like(scan, a.astype(np.uint8))) for a in (lungs, regions, inspired < -950))
    hu, solid = exhaled(breathe.with_plain_abdomen(scan), sitk.sitkLinear, -1000), exhaled(like(scan, solid * lungs))
    expired = painted("expiration", hu, inside, regions, solid)
    by_voxel = np.where(expired < -856, 1 + dark, 3 * dark)
    truths = [100 * np.bincount(a[inside > 0], minlength=4)[:3] / inside.sum() for a in (regions, by_voxel)]
    noisy = [like(scan, (a + rng.normal(0, noise_hu, a.shape)).round().astype(np.int16)) for a in (inspired, expired)]
    return noisy, truths


def shares(textured=False):
    row("Shape", "Vessels", "Noise", "Motion", "Painted", "Noiseless voxels", "Found", "Gaps", "Doubtful", "Unsettled")
    for number, (shape, _, _, has_vessels, noise_hu, motion) in enumerate(CASES):
        scans, truths = diseased_pair(number, textured)
        both = lungreg.measure_function(*scans).regions["both"]
        found = np.array([both[f"prm_{name}_percent"] for name in CLASSES])
        gaps = [np.abs(found - truth).max() for truth in truths]
        cells = (" / ".join(f"{value:.1f}" for value in values) for values in (*truths, found, gaps))
        row(
            shape,
            textured or has_vessels,
            noise_hu,
            motion,
            *cells,
            both["doubtful_percent"],
            both["unsettled_percent"],
        )


def real():
    """No truth here, but the mean Jacobian should equal the ratio of the volumes."""
    pairs = {
        "popi_4dct": [DATA / f"popi_4dct/dicom/{phase}" for phase in (10, 60)],
        "followup_pair": pair_files(DATA / "followup_pair")[0][::-1],
        "copd_vessels": pair_files(copd_vessels())[0],
        "copd02": pair_files(tuning_pairs()["copd02"])[0],
    }
    row("Pair", "Volume ratio", "Mean Jacobian", "Left's share, in and out", "Doubtful", "Verdict")
    for name, scans in pairs.items():
        try:
            function = lungreg.measure_function(*scans)
        except lungreg.InputError as error:
            row(name, error)
            continue
        both, left, _ = function.regions.values()
        ratio = both["inspiration_ml"] / both["expiration_ml"]
        lefts = ", ".join(f"{left[ml] / both[ml]:.2f}" for ml in ("inspiration_ml", "expiration_ml"))
        verdict = " ".join([function.verdict, *function.reasons])
        row(name, ratio, both["jacobian_mean"], lefts, both["doubtful_percent"], verdict)


def _seconds(*arguments):
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        command = [sys.executable, "-m", "lungreg", *arguments, "--out", f"{folder}/out"]
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - start


def speed():
    """The whole process with its report, the better of two runs."""
    pairs = {
        "popi_4dct": [DATA / f"popi_4dct/dicom/{phase}" for phase in (60, 10)],
        "512 x 512 x 141": pair_files(breathed(DATA / "full_size/scan.nii.gz", 0.12))[0],
    }
    row("Pair", "register, s", "function, s", "Ratio")
    for name, (out, into) in pairs.items():
        runs = [(_seconds("register", out, into), _seconds("function", into, out)) for _ in range(2)]
        register, function = np.min(runs, 0).tolist()
        row(name, register, function, function / register)


if __name__ == "__main__":
    for part in sys.argv[1:]:
        {"shares": shares, "textured": lambda: shares(textured=True), "real": real, "speed": speed}[part]()
