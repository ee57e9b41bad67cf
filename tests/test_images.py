"""Scans in files and in memory: the right voxels in the right place, or a refusal that names the cause."""

import gzip

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
import torch
from helpers import OBLIQUE, to_sitk

from lungreg import InputError, read_scan
from lungreg.geometry import Deformation, Grid, Image
from lungreg.io.images import read_field, read_image, write_field, write_image
from lungreg.io.label_maps import are_labels
from lungreg.io.scans import read_mask

VOXELS = np.random.default_rng(0).integers(-1000, 400, OBLIQUE.shape).astype(np.int16)
ITK = to_sitk(VOXELS, OBLIQUE)


def same(image):
    return image.grid.matches(OBLIQUE) and (image.voxels == VOXELS).all()


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd"])
def test_reads_what_itk_writes(tmp_path, suffix):
    sitk.WriteImage(ITK, tmp_path / f"scan é{suffix}")
    assert same(read_scan(tmp_path / f"scan é{suffix}"))


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
def test_itk_reads_what_is_written(tmp_path, suffix):
    field = Deformation(torch.randn(3, *OBLIQUE.shape), OBLIQUE)
    write_image(tmp_path / f"a{suffix}", Image(VOXELS, OBLIQUE))
    write_field(tmp_path / f"f{suffix}", field)
    assert same(read_image(sitk.ReadImage(tmp_path / f"a{suffix}")))
    assert sitk.ReadImage(tmp_path / f"f{suffix}").GetPixel(4, 3, 2) == pytest.approx(
        field.vectors[:, 2, 3, 4].tolist()
    )
    assert torch.equal(read_field(tmp_path / f"f{suffix}").vectors, field.vectors)


def test_a_field_with_the_displacement_intent_is_ras_as_in_itk(tmp_path):
    image = nib.Nifti1Image(np.ones((4, 4, 4, 1, 3), np.float32), np.eye(4))
    image.header.set_intent(1006)
    nib.save(image, tmp_path / "f.nii")
    assert read_field(tmp_path / "f.nii").vectors[:, 0, 0, 0].tolist() == list(
        sitk.ReadImage(tmp_path / "f.nii")[0, 0, 0]
    )


def test_other_libraries_images(tmp_path):
    import itk
    from monai.transforms import LoadImage, Orientation, Spacing

    sitk.WriteImage(ITK, tmp_path / "a.nii.gz")
    tensor = LoadImage(ensure_channel_first=True)(tmp_path / "a.nii.gz")
    assert same(read_scan(tensor)) and same(read_scan(Orientation("IAL")(tensor)).standard())
    lazily, at_once = (read_scan(Spacing(4.0, lazy=lazy)(tensor)) for lazy in (True, False))
    assert lazily.grid.matches(at_once.grid) and not lazily.grid.matches(read_scan(tensor).grid)
    assert same(read_scan(itk.imread(str(tmp_path / "a.nii.gz"))))


@pytest.mark.parametrize(("sform_code", "qform_code"), [(1, 1), (2, 1), (2, 0), (0, 1), (0, 0)])
def test_nifti_with_two_transforms_is_placed_as_itk_places_it(tmp_path, sform_code, qform_code):
    image, other = nib.Nifti1Image(VOXELS.T, None), OBLIQUE.to_ras()
    other[:3, 3] += 20
    image.header.set_qform(other, qform_code)
    image.header.set_sform(OBLIQUE.to_ras(), sform_code)
    nib.save(image, tmp_path / "a.nii")
    assert read_image(tmp_path / "a.nii").grid.matches(read_image(sitk.ReadImage(tmp_path / "a.nii")).grid)


def test_nifti_scaled_big_endian_and_with_a_trailing_axis(tmp_path):
    header = nib.Nifti1Header(endianness=">")
    header.set_data_dtype(np.uint16)
    nib.save(nib.Nifti1Image(VOXELS.T[..., None] + 0.25, OBLIQUE.to_ras(), header), tmp_path / "a.nii.gz")
    assert read_scan(tmp_path / "a.nii.gz").voxels == pytest.approx(VOXELS + 0.25, abs=0.05)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda hu: (hu + 1100) / 2000, "normalisation"),
        (lambda hu: (hu.clip(-1000, 400) + 1000) // 5.5, "normalisation"),
        (lambda hu: (hu - hu.mean()) / hu.std(), "normalisation"),
        (lambda hu: hu + 1024, "--hu-offset -1024"),
        (lambda hu: np.where(np.arange(hu.shape[2]) < 9, -2000, hu + 1024), "--hu-offset -1024"),
        (lambda hu: np.where(hu == hu.max(), np.nan, hu), "NaN"),
        (lambda hu: (hu < -500).astype(np.uint8), "looks like a mask"),
        (lambda hu: hu[:1], "2D"),
    ],
)
def test_what_is_no_ct_is_named(tmp_path, scan, change, cause):
    nib.save(nib.Nifti1Image(change(scan.voxels.astype(np.float32)).T, scan.grid.to_ras()), tmp_path / "a.nii")
    with pytest.raises(InputError, match=cause):
        read_scan(tmp_path / "a.nii")


def test_an_offset_can_be_given(scan):
    stored = Image((scan.voxels + 1100).astype(np.uint16), scan.grid)
    assert (read_scan(stored, hu_offset=-1100).voxels == scan.voxels).all()


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha"])
@pytest.mark.parametrize("compressed", [False, True])
def test_a_truncated_file_is_named(tmp_path, capfd, suffix, compressed):
    path = tmp_path / f"a{suffix}"
    sitk.WriteImage(ITK, path, compressed)
    path.write_bytes(path.read_bytes()[:-900])
    with pytest.raises(InputError, match="truncated"):
        read_scan(path)
    assert not capfd.readouterr().err


def test_a_huge_header_is_refused_before_its_voxels(tmp_path):
    header = nib.Nifti1Header()
    header.set_data_shape((4000, 4000, 4000))
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(4)))
    (tmp_path / "a.mha").write_text(
        "NDims = 3\nDimSize = 4000 4000 4000\nElementType = MET_SHORT\nElementDataFile = LOCAL\n"
    )
    for name in ("a.nii.gz", "a.mha"):
        with pytest.raises(InputError, match="claims 4000 x 4000 x 4000"):
            read_scan(tmp_path / name)


def test_a_name_that_is_not_unicode_is_refused(tmp_path):
    (tmp_path / "\udcfc.mha").touch()
    with pytest.raises(InputError, match="Rename"):
        read_scan(tmp_path / "\udcfc.mha")


def test_masks_and_labels(scan):
    with pytest.raises(InputError, match="empty mask"):
        read_mask(Image(np.zeros_like(scan.voxels), scan.grid))
    with pytest.raises(InputError, match="looks like a scan"):
        read_mask(scan)
    labels = (scan.voxels < -500) * np.arange(len(scan.voxels))[:, None, None] * 300
    assert all(are_labels(voxels) for voxels in (labels, labels - 1, labels.astype(float)))
    assert not any(are_labels(voxels) for voxels in (scan.voxels, scan.voxels + 2000, labels / 7))


def test_small_labels_are_labels_and_a_rough_image_is_not():
    random = np.random.default_rng(0)
    specks = np.zeros((30, 30, 30), np.uint16)
    specks[::5, ::5, ::5] = np.arange(216).reshape(6, 6, 6) % 60
    packed = np.kron(random.permutation(1000).reshape(10, 10, 10), np.ones((2, 2, 2), int))
    assert are_labels(specks) and are_labels(packed) and are_labels(np.kron(specks, np.ones((3, 3, 3))))
    z, y, x = np.indices(specks.shape) - 15
    blob = (1000 * np.exp(-(x**2 + y**2 + z**2) / 40)).astype(int)
    noise = random.integers(0, 200, specks.shape)
    assert not any(map(are_labels, (blob, noise, noise * (blob > 100), 7 * np.indices((30, 40, 50))[2])))


def with_sform(path, voxels, sform, qform_code):
    image = nib.Nifti1Image(voxels.T, None)
    image.header.set_qform(OBLIQUE.to_ras(), qform_code)
    image.header.set_sform(sform, 1)
    nib.save(image, path)
    return path


@pytest.mark.parametrize("qform_code", [0, 1])
def test_an_sform_that_disagrees_with_pixdim_is_placed_as_itk_places_it(tmp_path, qform_code):
    path = with_sform(tmp_path / "a.nii", VOXELS, OBLIQUE.to_ras() @ np.diag([1.5, 1, 0.5, 1]), qform_code)
    assert read_image(path).grid.matches(read_image(sitk.ReadImage(path)).grid)


@pytest.mark.parametrize("qform_code", [0, 1])
@pytest.mark.parametrize("axes", [(0, 1), (1, 2)])
def test_a_skew_of_a_hundredth_of_a_degree_changes_nothing(tmp_path, axes, qform_code):
    shear = np.eye(4)
    shear[axes] = np.radians(0.01) * 2
    image = read_image(with_sform(tmp_path / "a.nii", VOXELS, OBLIQUE.to_ras() @ shear, qform_code))
    assert (image.voxels == VOXELS).all() and image.grid.matches(OBLIQUE, 0.02)
    assert image.grid.direction.T @ image.grid.direction == pytest.approx(np.eye(3), abs=1e-6)


def test_a_tilted_label_map_gains_no_label(tmp_path):
    shear = np.eye(4)
    shear[1, 2] = 0.3
    labels = np.where(VOXELS > 0, 90, 0).astype(np.uint8)
    image = read_image(with_sform(tmp_path / "a.nii", labels, OBLIQUE.to_ras() @ shear, 1))
    assert image.voxels.shape != labels.shape and set(np.unique(image.voxels)) == {0, 90}


def test_a_spacing_ten_times_too_large_is_named(scan):
    part = scan.voxels[10:60, 10:60, 10:90]
    with pytest.raises(InputError, match="spacing, which is 30 x 30 x 30 mm"):
        read_scan(Image(part, Grid.from_steps(part.shape, 10 * scan.grid.steps, [0, 0, 0])))


def test_a_metatensor_in_bfloat16_is_read():
    import torch
    from monai.data import MetaTensor

    assert (read_image(MetaTensor(torch.full((1, 3, 4, 5), -1000.0, dtype=torch.bfloat16))).voxels == -1000).all()
