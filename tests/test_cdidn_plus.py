"""What `CDIDNPlus` is made of, and several passes, against SciPy and naive versions."""

import itertools

import numpy as np
import pytest
import torch
from scipy import ndimage
from test_networks import pulled
from trainings import train

from lungreg import InputError
from lungreg.networks import CDIDNPlus
from lungreg.networks.cdidn_plus import WALL
from lungreg.networks.correlation import mismatches, normalised_pyramid
from lungreg.networks.layers import Warp, dilate, halved, smoothed, warp_window
from lungreg.networks.model import load_model
from lungreg.networks.passes import PassesInferer
from lungreg.simulation.phantom import Phantom


def texture(*shape, sigma=1.5):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal(shape), sigma)
    return torch.tensor(noise / noise.std(), dtype=torch.float32)


def test_mismatches_are_each_shifts_root_mean_square_difference():
    fixed, warped = np.random.default_rng(0).standard_normal((2, 4, 6, 8), np.float32)
    wide = np.pad(warped, 1)
    naive = [
        np.sqrt(((fixed - wide[z : z + 4, y : y + 6, x : x + 8]) ** 2).reshape(2, 2, 3, 2, 4, 2).mean((1, 3, 5)))
        for z, y, x in itertools.product(range(3), repeat=3)
    ]
    found = mismatches(torch.tensor(fixed)[None, None], torch.tensor(warped)[None, None])[0]
    assert found.numpy() == pytest.approx(np.array(naive), abs=1e-5)


def test_smoothing_and_halving_are_scipys_binomial_filter():
    volume = expected = texture(6, 8, 10)
    for axis in range(3):
        expected = ndimage.convolve1d(expected, [0.25, 0.5, 0.25], axis, mode="nearest")
    assert smoothed(volume[None, None])[0, 0].numpy() == pytest.approx(expected, abs=1e-5)
    assert halved(volume[None, None])[0, 0].numpy() == pytest.approx(expected[::2, ::2, ::2], abs=1e-5)


def test_the_pyramid_is_blind_to_density_and_contrast():
    image = 10 * texture(32, 32, 32, sigma=0.7)[None, None]
    for plain, changed in zip(normalised_pyramid(image, 2), normalised_pyramid(2 * image + 3, 2), strict=True):
        assert (plain - changed).abs().max() < 0.01 and plain.std() == pytest.approx(1, abs=0.1)


def test_a_window_is_warped_as_the_whole_is():
    image, flow = texture(8, 9, 10)[None, None], 2 * texture(3, 8, 9, 10)[None]
    window = np.s_[..., 2:6, 1:9, 4:7]
    assert torch.allclose(warp_window(image, flow[window], [2, 1, 4]), Warp()(image, flow)[window], atol=1e-5)


def test_warping_without_gradients_gives_what_monai_gives():
    image, flow = texture(2, 14, 15, 17)[None], 3 * texture(3, 14, 15, 17)[None]
    monais = Warp()(image, flow)
    with torch.no_grad():
        assert torch.allclose(Warp()(image, flow), monais, atol=1e-4)


def test_training_updates_one_window_and_with_a_whole_one_equals_the_whole_level():
    torch.manual_seed(0)
    network, pair = CDIDNPlus([1, 1], [1, 1], window=4), torch.rand(1, 2, 16, 16, 16)
    start, part = network.train().flows(pair, 1)
    (whole,) = network._level(dilate(start), normalised_pyramid(pair, 1)[0], halved((pair[:, 1:] < WALL).float()), 0)
    assert int((part != dilate(start)).any(1).sum()) == 4**3 < int((whole != dilate(start)).any(1).sum())
    network.window = 8
    assert torch.allclose(network.train().flows(pair, 1)[-1], whole, atol=1e-6)


def test_repeats_are_bounded_swap_in_turn_and_end_with_half_a_step():
    network, seen = CDIDNPlus([3], [1]).eval(), []
    network.unit.register_forward_pre_hook(lambda _, given: seen.append(float(given[1].mean())))
    network.unit.register_forward_hook(lambda *given: torch.full_like(given[-1], 9.0))
    flows = network.flows(torch.rand(1, 2, 8, 8, 8), 1)
    assert [float(flow.mean()) for flow in flows] == pytest.approx([0.5, 0, 0.25], abs=1e-5)
    assert seen == pytest.approx([0, -0.5, 0], abs=1e-5)


def test_it_trains_on_pairs_without_labels(tmp_path):
    Phantom(6.0).write(tmp_path / "patients/one", {"a": 0, "b": 20})
    options = {"dataset_dir": str(tmp_path / "patients"), "patch": [32, 32, 32], "epochs": 1, "workers": 0}
    before, after = load_model("cdidn_plus").network.state_dict(), train("cdidn_plus", tmp_path / "o", **options)
    assert all(0 < (after[key] - before[key]).abs().max() < 1e-3 for key in before)
    assert isinstance(load_model(tmp_path / "o").network, CDIDNPlus)


def test_passes_see_the_warped_image_and_their_flows_are_composed():
    pair, answers, seen = texture(2, 16, 16, 32)[None], 2 * texture(2, 3, 16, 16, 32), []

    def network(given):
        seen.append(given[0].numpy())
        return answers[len(seen) - 1][None]

    first, second = answers.numpy()
    assert PassesInferer([0, 0])(pair, network)[0].numpy() == pytest.approx(pulled(first, -second) - second, abs=1e-4)
    assert seen[1] == pytest.approx(np.concatenate([seen[0][1:], pulled(seen[0][:1], first)]), abs=1e-4)


def test_passes_cancel_a_networks_bias_and_each_of_them_closes_the_gap():
    def network(given):
        """Finds half of the way between two blobs, and always errs by the same."""
        index = torch.from_numpy(np.indices(given.shape[2:], np.float32))
        moving, fixed = ((index * image).sum((1, 2, 3)) / image.sum() for image in given[0])
        return ((moving - fixed) / 2 + bias).view(1, 3, 1, 1, 1).expand(1, 3, *given.shape[2:])

    pair, gap = torch.zeros(1, 2, 16, 16, 32), torch.tensor([2.0, -2, 8])
    pair[0, 0, 9, 6, 20] = pair[0, 1, 7, 8, 12] = 1
    for bias, passes, expected in [(0, 4, gap * 15 / 16), (0.6, 8, gap)]:
        found = PassesInferer([0] * passes)(pair, network)[0, :, 7, 8, 12]
        assert found.tolist() == pytest.approx(
            expected.tolist(), abs=bias + 1e-3
        )  # unvaried, it ends at twice the bias


def test_a_coarse_pass_gets_a_size_that_it_can_take_and_answers_in_full_voxels():
    def network(given):
        assert given.shape[2:] == (32, 32, 48)
        return torch.ones(1, 3, 32, 32, 48)

    assert torch.equal(PassesInferer([1])(torch.rand(1, 2, 32, 48, 80), network), torch.full((1, 3, 32, 48, 80), 2.0))


@pytest.mark.parametrize(
    "build", [lambda: PassesInferer([]), lambda: PassesInferer(2), lambda: PassesInferer([-1]), lambda: CDIDNPlus([1])]
)
def test_settings_that_make_no_sense_are_refused(build):
    with pytest.raises(InputError, match=r"halvings|repeats"):
        build()
