"""Real motion in the simulator, and the optimiser that `cdidn_plus` learnt with."""

import monai.bundle
import numpy as np
import pytest
import torch
from scipy import ndimage
from trainings import configs

from lungreg import InputError
from lungreg.networks.layers import Warp
from lungreg.networks.model import load_model
from lungreg.simulation.measured import COLUMNS, blended_motion, measured_motion, read_motions
from lungreg.simulation.phantom import Phantom
from lungreg.training.augmentation import RandRealMotiond, RandScannerd
from lungreg.training.optimiser import Muon

HEADER = ",".join(COLUMNS)


def landmarks(count=400):
    """The back of the lungs sinks, and the second scan has another origin and size."""
    first = np.random.default_rng(0).uniform(-1, 1, (count, 3)) * [90, 60, 80]
    second = first.copy()
    second[:, 2] -= 0.25 * first[:, 1]
    return first, 1.1 * second + [300, -20, 50]


@pytest.fixture
def motions(tmp_path):
    (tmp_path / "motions").mkdir()
    np.savetxt(tmp_path / "motions/one.csv", np.hstack(landmarks(60)), "%.2f", ",", header=HEADER, comments="")
    return tmp_path / "motions"


def test_a_motion_keeps_its_direction_and_scales_with_the_lungs():
    class Whole:
        """Draws the first motion alone, as it is."""

        integers, choice = staticmethod(lambda *_, size: [0, 0]), staticmethod(max)
        uniform, normal = staticmethod(max), staticmethod(min)

    centre, spread = torch.tensor([5.0, 6, 7]), torch.tensor([23.0, 17.5, 26])  # half of the landmarks' own
    behind = (centre + torch.tensor([0, 20.0, 0]))[:, None]
    found = blended_motion([measured_motion(*landmarks())], behind, centre, spread, Whole())
    assert found[:, 0].numpy() == pytest.approx([-5, 0, 0], abs=0.5)


def test_a_file_as_a_spreadsheet_saves_it_gives_the_same_motion(motions):
    (clean,), lines = read_motions(motions), (motions / "one.csv").read_text().splitlines()
    rows = [";".join(line.upper().split(",")[::-1]).replace(".", ",") for line in lines]
    (motions / "one.csv").write_text("\r\n".join(rows), "utf-8-sig")
    assert torch.equal(read_motions(motions)[0], clean)


@pytest.mark.parametrize(
    ("text", "message"),
    [("x,y,z\n1,2,3", "no header line"), (f"{HEADER}\n1,2,3,4,5,6", "20 or more"), (f"{HEADER}\n1,2,3,4,5,", "line 2")],
)
def test_a_bad_motion_is_named(motions, text, message):
    (motions / "two.csv").write_text(text)
    with pytest.raises(InputError, match=rf"two\.csv.*{message}"):
        read_motions(motions)
    with pytest.raises(InputError, match="expected a folder of CSV"):
        read_motions(motions / "nothing")


@pytest.fixture
def sample():
    noise = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal((4, 48, 48, 48)), (0, 4, 4, 4))
    moving, shift = torch.tensor(noise / noise.std(), dtype=torch.float32)[None].split([1, 3], 1)
    return {
        "image": torch.cat([moving, Warp()(moving, shift)], 1)[0],
        "label": torch.cat([shift, 0 * moving + 1], 1)[0],
    }


@pytest.mark.parametrize("options", [{}, {"patch": [32, 56, 32]}, {"later_passes": 1}, {"turn_degrees": 5}])
def test_a_moved_sample_still_fits_its_field(motions, sample, options):
    image, label = RandRealMotiond(motions, strength=(1.5, 1.5), **options).set_random_state(0)(sample).values()
    inner = np.s_[12:-12, 12:-12, 12:-12]
    left = (Warp()(image[None, :1], label[None, :3])[0, 0] - image[1])[inner].abs().mean()
    assert list(image.shape[1:]) == options.get("patch", [48] * 3)
    assert left < 0.1 * (image[0] - image[1])[inner].abs().mean()
    with pytest.raises(InputError, match="no label"):
        RandRealMotiond(motions)({"image": image})


def test_motion_is_added_a_turn_adds_more_and_a_later_pass_has_little_left(motions, sample):
    plain, turned, later = (
        RandRealMotiond(motions, strength=(1.5, 1.5), **options).set_random_state(0)(sample)["label"][:3]
        for options in ({}, {"turn_degrees": 20}, {"later_passes": 1})
    )
    added, with_turn = ((field - sample["label"][:3]).norm(dim=0).mean() for field in (plain, turned))
    assert later.norm(dim=0).mean() < 1 < added < with_turn / 2


def test_a_scanner_changes_each_image_in_its_own_way_and_leaves_the_paint():
    image = torch.nn.functional.pad(torch.full((2, 12, 12, 12), 0.3), (2,) * 6, value=1.0)
    first, second = scanned = RandScannerd(1.0, 0.05).set_random_state(0)({"image": image})["image"]
    assert (scanned[image == 1] == 1).all() and 0.01 < (first - second)[(scanned < 1).all(0)].std() < 0.2


def test_a_scanner_paints_small_gaps_that_the_two_images_do_not_share():
    scanner, image = RandScannerd(1.0, 0.0).set_random_state(0), torch.full((2, 48, 48, 48), 0.3)
    gaps = torch.stack([scanner({"image": image})["image"] == 1 for _ in range(8)])
    assert 0.001 < gaps.float().mean() < 0.02 and gaps.all(1).sum() < 0.05 * gaps.sum()


def test_muon_steps_filters_equally_in_all_directions_and_the_rest_as_adam():
    torch.manual_seed(0)
    filters, ours, adams = (torch.zeros(shape, requires_grad=True) for shape in [(8, 4, 3, 3, 3), 5, 5])
    optimisers = Muon([filters, ours], 0.1), torch.optim.Adam([adams], 0.1, (0.9, 0.99))
    filters.grad = torch.randn(filters.shape) * torch.logspace(-1.5, 0, 8).view(8, 1, 1, 1, 1)
    for _ in range(3):
        ours.grad = adams.grad = torch.randn(5)
        for optimiser in optimisers:
            optimiser.step()
    left, _, right = torch.linalg.svd(filters.grad.flatten(1), full_matrices=False)
    lengths = -(left.T @ filters.detach().flatten(1) @ right.T).diag() / (3 * 0.1 * 0.2 * 108**0.5)
    assert torch.allclose(ours, adams, atol=1e-6) and 0.6 < lengths.min() < lengths.max() < 1.25


@pytest.mark.parametrize(("name", "keys"), [("cdidn_plus", {"image", "label"}), ("dlung", {"image"})])
def test_real_motion_trains_by_the_known_field_or_by_a_papers_loss(tmp_path, motions, name, keys):
    Phantom(6.0).write(tmp_path / "scans", {"one": 0})
    options = {"dataset_dir": str(tmp_path / "scans"), "motions": str(motions), "workers": 0, "val_pairs": 1}
    options |= {"preprocessing#spacing": [8, 8, 8], "patch": [32, 32, 32], "steps": 2, "breaths": 1, "epochs": 1}
    files, out = configs(name, "simulated", "real_motion", "muon"), str(tmp_path / "o")
    running = monai.bundle.create_workflow(config_file=files, workflow_type="train", output_dir=out, **options)
    first, second = running.train_dataset
    assert set(first) == keys and not torch.allclose(first["image"], second["image"], atol=0.1)
    running.run()
    before, after = (load_model(bundle).network.state_dict() for bundle in (name, out))
    assert 0 < max((after[key] - before[key]).abs().max() for key in before) < 1e-3
