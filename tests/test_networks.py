"""The networks and losses against formulas and naive versions."""

import h5py
import numpy as np
import pytest
import scipy.linalg
import torch
from helpers import data
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage
from torch import nn

from lungreg import InputError
from lungreg.networks import CDIDN, Dlung, grades_for
from lungreg.networks.cdidn import EncoderDecoder, Level, dilate, receptive_field
from lungreg.networks.layers import integrator
from lungreg.networks.losses import CdidnLoss, DlungLoss, local_correlation
from lungreg.networks.weights import load_weights
from lungreg.training.flows import Flows


def with_random_heads(network):
    torch.manual_seed(0)
    for layer in network.modules():
        if isinstance(layer, nn.Conv3d) and layer.out_channels == 3:
            nn.init.normal_(layer.weight, std=0.02)
    return network


def slices_seen(grade):
    """The widest span of input slices that gradients reach from one output slice."""
    layers, widest = EncoderDecoder(1, 8, grade), 0
    for at in range(128, 128 + 2**grade):
        volume = torch.randn(6, 1, 256, 2, 2, requires_grad=True)
        layers(volume)[:, :, at].sum().backward()
        reached = volume.grad.abs().sum((0, 1, 3, 4)).nonzero()
        widest = max(widest, int(reached.max() - reached.min()) + 1)
    return widest


def test_grades_follow_the_receptive_field_that_gradients_show():
    torch.manual_seed(0)
    seen = {grade: slices_seen(grade) for grade in (1, 2, 3, 4)}
    assert seen == {grade: receptive_field(grade) for grade in seen}
    for slices in (32, 64, 96):
        grades = grades_for(slices)
        for level, (grade, above) in enumerate(zip(grades, [*grades[1:], 7], strict=True)):
            assert grade == 1 or seen[grade] <= slices >> level
            assert grade == above + 1 or seen[grade + 1] > slices >> level


def test_integration_gives_the_matrix_exponential():
    generator = np.array([[0.1, -0.3, 0], [0.3, 0, 0.1], [0, -0.1, -0.15]])
    place = np.indices((31, 31, 31)) - 15.0
    found = integrator(7)(torch.tensor(np.tensordot(generator, place, 1)[None], dtype=torch.float32))[0].numpy()
    expected = np.tensordot(scipy.linalg.expm(generator) - np.eye(3), place, 1)
    assert np.abs(found - expected)[:, 8:-8, 8:-8, 8:-8].max() < 0.01
    assert integrator(7)(torch.full((1, 3, 8, 8, 8), 5.0)).numpy() == pytest.approx(5)  # also at the edge


def test_dilation_is_exact_for_a_cubic():
    coarse, fine = (torch.arange(0, 16, step) ** 3 / 100 for step in (2.0, 1.0))
    assert dilate(coarse.expand(1, 3, 4, 4, 8))[0, 0, 0, 0, 2:-4] == pytest.approx(2 * fine[2:-4], abs=1e-4)


def keras_forward(path, pair):
    """VoxelMorph in numpy, channels last, written from the layers' definitions."""
    with h5py.File(path) as file:
        file = file.get("model_weights", file)
        layers = {name: [np.array(file[name][w]) for w in file[name].attrs["weight_names"]] for name in file}
    names = iter(sorted((name for name in layers if name.startswith("conv3d_")), key=lambda name: int(name[7:])))

    def convolve(x, name=None, stride=1):
        kernel, bias = layers[name or next(names)]
        windows = sliding_window_view(np.pad(x, [(2 - stride, 1)] * 3 + [(0, 0)]), (3, 3, 3), (0, 1, 2))
        y = np.einsum("xyzcijk,ijkcd->xyzd", windows[::stride, ::stride, ::stride], kernel, optimize=True) + bias
        return y if name else np.maximum(y, 0.2 * y)

    skips = [np.moveaxis(pair, 0, -1)]
    for _ in range(4):
        skips.append(convolve(skips[-1], stride=2))
    x = skips.pop()
    for _ in range(3):
        x = np.concatenate([convolve(x).repeat(2, 0).repeat(2, 1).repeat(2, 2), skips.pop()], -1)
    x = convolve(convolve(x))
    return [np.moveaxis(convolve(x, name), -1, 0) for name in ("flow", "log_sigma")]


def test_brain_weights_give_voxelmorphs_output():
    path, pair = data("voxelmorph_brain/miccai2018_10_02_init1.h5"), torch.rand(1, 2, 32, 16, 48)
    network = load_weights(Dlung(centre=0.15, gain=4.0), path)
    assert sum(weights.numel() for weights in network.parameters()) == 266_374
    for ours, theirs in zip(network.velocity(pair), keras_forward(path, pair[0].numpy()), strict=True):
        assert np.abs(ours[0].detach().numpy() - theirs).max() < 1e-3 * theirs.std() + 1e-5
    with pytest.raises(InputError, match="fit this CDIDN"):
        load_weights(CDIDN([1] * 5), path)


def test_dlung_samples_in_training_only():
    network, pair = Dlung(), torch.rand(1, 2, 32, 32, 32)
    assert not torch.equal(network(pair), network(pair))
    assert torch.equal(network.eval()(pair), network(pair))


def test_cdidns_four_variants_differ_and_fit_any_size():
    pair, flows = torch.rand(1, 2, 32, 48, 32), []
    weights = with_random_heads(CDIDN(grades_for(96))).state_dict()
    for refine, integrate in ((False, False), (True, False), (False, True), (True, True)):
        network = CDIDN(grades_for(96), refine=refine, integrate=integrate)
        network.load_state_dict(weights)
        flows.append(network(pair))
    assert flows[0].shape == (1, 3, 32, 48, 32) and torch.pdist(torch.cat(flows).flatten(1), p=np.inf).min() > 1e-3
    assert [level.integrate.num_steps for level in network.levels] == [3, 4, 5, 6, 7]


def test_mixed_precision_runs_in_bfloat16_and_its_gradients_are_near_the_true_ones():
    network, pair = with_random_heads(CDIDN(grades_for(64))), torch.rand(1, 2, 64, 64, 64)
    types, gradients = [], []
    network.pyramid[0].register_forward_hook(lambda module, inputs, features: types.append(features.dtype))
    for mixed in (False, True):
        network.zero_grad()
        flow = Flows(network, 1, mixed)(pair)[-1]
        flow.square().mean().backward()
        gradients.append(torch.cat([p.grad.flatten() for p in network.parameters() if p.grad is not None]))
    Flows(network, 1, True)(pair[..., :32, :32, :32])  # too small for oneDNN's bfloat16
    assert types == [torch.float32, torch.bfloat16, torch.float32] and flow.dtype == torch.float32
    assert 0 < (gradients[1] - gradients[0]).norm() < 0.3 * gradients[0].norm()


def pulled(field, by):
    """field(x + by(x)), by SciPy."""
    places = np.indices(by.shape[1:]) + by
    return np.stack([ndimage.map_coordinates(part, places, order=1, mode="nearest") for part in field])


@pytest.mark.parametrize("refine", [False, True])
@pytest.mark.parametrize("integrate", [False, True])
def test_the_idm_follows_its_formula(refine, integrate):
    """Part 1 resamples the main flow by this level's flow and adds the two; part 2 is equation 4, with T = 6 here."""
    torch.manual_seed(0)
    level, above = Level(1, 2, 2, 4, 1, refine, 6 * integrate), torch.randn(1, 3, 4, 5, 6)
    answer = 3 * dilate(torch.randn(1, 3, 4, 5, 6)) / 2
    level.aru.register_forward_hook(lambda *_: answer)
    found = level(*torch.rand(2, 1, 2, 8, 10, 12), (torch.rand(1, 2, 4, 5, 6), above))[0].detach().numpy()

    main, flow = dilate(above)[0].double().numpy(), answer[0].double().numpy() / 2
    expected = (pulled(main, flow) if refine else main) + flow
    if integrate:
        expected /= 2**6
        for _ in range(6):
            expected = expected + pulled(expected, expected)
    assert np.abs(found - expected).max() < 1e-3


@pytest.mark.parametrize(("options", "expected"), [({}, [3, 4, 5, 6, 7]), ({"squarings": 4}, [3, 4, 4, 4, 4])])
def test_each_level_up_squares_once_less(options, expected):
    assert [level.integrate.num_steps for level in CDIDN([1] * 5, **options).levels] == expected


@pytest.mark.parametrize("levels", [1, 2, 3, 6])
def test_cdidn_takes_any_number_of_levels(levels):
    side = 2**levels
    network = with_random_heads(CDIDN(grades_for(side, levels - 1), widths=[4]))
    flows = network.flows(torch.rand(1, 2, side, side, side))
    assert [flow.shape[2] for flow in flows] == [2 << level for level in range(levels)]
    assert flows[-1].isfinite().all() and flows[-1].abs().max() > 0


@pytest.mark.parametrize(
    ("network", "shape", "message"),
    [
        (Dlung, (1, 2, 32, 40, 32), "32 x 40 x 32 voxels: each side must be a multiple of 16"),
        (Dlung, (2, 32, 32, 32), r"takes \(N, 2, D, H, W\)"),
        (lambda: CDIDN([1] * 5), (1, 2, 16, 32, 32), "multiple of 16, from 32 up"),
        (lambda: CDIDN([1] * 3), (1, 2, 12, 10, 12), "multiple of 4, from 8 up"),
        (lambda: CDIDN([1] * 5), (1, 1, 32, 32, 32), "moving then fixed"),
    ],
)
def test_a_size_that_a_network_cannot_take_is_named(network, shape, message):
    with pytest.raises(InputError, match=message):
        network()(torch.zeros(shape))


def test_losses_match_their_formulas():
    a, b = torch.rand(2, 1, 1, 6, 7, 8, dtype=torch.float32)
    windows = [
        np.s_[0, 0, max(i - 1, 0) : i + 2, max(j - 1, 0) : j + 2, max(k - 1, 0) : k + 2]
        for i, j, k in np.ndindex(6, 7, 8)
    ]
    naive = np.mean([np.corrcoef(a[window].ravel(), b[window].ravel())[0, 1] for window in windows])
    assert float(local_correlation(a, b, 3)) == pytest.approx(naive, abs=1e-4)
    still, stretch = torch.zeros(1, 3, 6, 7, 8), torch.zeros(1, 3, 6, 7, 8)
    stretch[0, 2] = 0.3 * torch.arange(8)
    assert float(CdidnLoss()([still], torch.cat([a, 3 * a + 1], 1))) == pytest.approx(-1, abs=1e-3)
    assert float(DlungLoss(2.0)([stretch], torch.cat([0 * a, b], 1))) == pytest.approx(
        float(b.square().mean()) + 2 * 0.09 / 9
    )
