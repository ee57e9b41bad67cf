"""lungreg's extension of CDIDN: the same pyramid of flows, from one small unit that is shown local correlations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lungreg.errors import InputError
from lungreg.networks.correlation import SHIFTS, mismatches, normalised_pyramid
from lungreg.networks.layers import (
    SLOPE,
    Warp,
    channels_last,
    check_input,
    convolution,
    dilate,
    halved,
    integrator,
    smoothed,
    warp_window,
)

WALL = 0.99  # the preprocessing paints all but the lungs with 1
SQUARINGS = 2  # an update is seldom longer than a node
LONGEST_STEP = 0.5  # nodes: as far as the mismatches see. Unbounded, a kink in the flow can grow with every repeat
MISMATCH_GAIN, BEND_GAIN = 2.0, 8.0  # bring the unit's inputs to about unit spread
COMMON_MISMATCH = 0.9  # this much of what all shifts share is taken off; the rest tells how good the best match is


def _padded_convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    """Padded apart, because oneDNN's own padding gives wrong bfloat16 gradients on a 2 x 2 x 2 volume."""
    return nn.Sequential(nn.ConstantPad3d(1, 0.0), *convolution(inputs, outputs, stride, padding=0))


def _added(coarse: Tensor, fine: Tensor) -> Tensor:
    return fine + F.interpolate(coarse, size=fine.shape[2:], mode="trilinear")


class Unit(nn.Module):
    """In the ARU's place: a small U-Net from the mismatches, the flow's bends and the lungs to a velocity, in nodes."""

    def __init__(self, levels: int, width: int) -> None:
        super().__init__()
        wide = 2 * width
        # TorchScript reads attributes, but no module's constants.
        self.common, self.mismatch_gain, self.bend_gain = COMMON_MISMATCH, MISMATCH_GAIN, BEND_GAIN
        self.activate = nn.LeakyReLU(SLOPE, inplace=True)
        self.mix, self.of_level = nn.Conv3d(SHIFTS + 3 + 1, wide, 1), nn.Parameter(torch.zeros(levels, wide))
        self.fine = convolution(wide, width)
        self.middle = nn.Sequential(_padded_convolution(width, wide, 2), _padded_convolution(wide, wide))
        self.coarse = nn.Sequential(_padded_convolution(wide, wide, 2), _padded_convolution(wide, wide))
        self.rise, self.last = _padded_convolution(wide, width), convolution(width, width)
        self.head = nn.Conv3d(width, 3, 1, bias=False)
        nn.init.normal_(self.head.weight, std=1e-3)

    def forward(self, cost: Tensor, flow: Tensor, lungs: Tensor, level: int) -> Tensor:
        cost = cost.sub_(self.common * cost.mean(1, keepdim=True)).mul_(self.mismatch_gain)
        x = channels_last(torch.cat([cost, self.bend_gain * (flow - smoothed(flow)), lungs], 1))
        fine = self.fine(self.activate(self.mix(x).add_(self.of_level[level].view(-1, 1, 1, 1))))
        middle = self.middle(fine)
        middle = self.rise(_added(self.coarse(middle), middle))
        return self.head(self.last(_added(middle, fine))).float().contiguous()


class CDIDNPlus(nn.Module):
    """Each level's flow lies on nodes, at half the size of its images. An IDM joins each update to it.

    Args:
        repeats: How often the unit runs at each level, from level 0, the images themselves, to the top.
        training_repeats: The same in training, where no gradient passes from one repeat to the next.
        window: In training, level 0 updates only a random cube of this many nodes a side, which saves most of the time.
        width: The unit's channels on the nodes.
    """

    def __init__(
        self,
        repeats: Sequence[int] = (3, 6, 6, 4),
        training_repeats: Sequence[int] = (2, 2, 3, 3),
        window: int = 24,
        width: int = 16,
    ) -> None:
        super().__init__()
        if len(repeats) != len(training_repeats) or min([*repeats, *training_repeats], default=0) < 1:
            raise InputError(
                "CDIDNPlus needs repeats and training_repeats from 1 up for the same levels, "
                f"but got {list(repeats)} and {list(training_repeats)}."
            )
        self.repeats, self.training_repeats, self.window = list(repeats), list(training_repeats), window
        self.stride = 2 ** len(repeats)  # what each side must be a multiple of
        self.least = 2 * self.stride  # the top level needs two nodes to interpolate between
        self.wall, self.longest_step = WALL, LONGEST_STEP
        self.unit, self.warp, self.integrate = Unit(len(repeats), width), Warp(), integrator(SQUARINGS)

    def _updated(self, flow: Tensor, velocity: Tensor) -> Tensor:
        step = self.integrate(velocity)  # the IDM's part 2
        return self.warp(flow, step) + step  # its part 1

    def _velocity(self, flow: Tensor, fixed: Tensor, warped: Tensor, lungs: Tensor, level: int, repeat: int) -> Tensor:
        """Outside training, every second repeat swaps the images, so that the unit's errors cancel.

        The flow then swings about the truth, and so a level's last repeat goes half of the way.
        """
        if repeat % 2 == 1 and not self.training:
            velocity = -self.unit(mismatches(warped, fixed), -flow, lungs, level)
        else:
            velocity = self.unit(mismatches(fixed, warped), flow, lungs, level)
        if self.training:
            return velocity
        velocity = velocity.clamp(-self.longest_step, self.longest_step)
        return velocity / 2 if repeat == self.repeats[level] - 1 else velocity

    def _level(self, flow: Tensor, images: Tensor, lungs: Tensor, level: int) -> list[Tensor]:
        """The flow after each of the level's repeats."""
        flows: list[Tensor] = []
        for repeat in range(self.training_repeats[level] if self.training else self.repeats[level]):
            flow = flow.detach()
            warped = self.warp(images[:, :1], dilate(flow))
            flow = self._updated(flow, self._velocity(flow, images[:, 1:], warped, lungs, level, repeat))
            flows.append(flow)
        return flows

    @torch.jit.unused
    def _level_in_window(self, flow: Tensor, images: Tensor, lungs: Tensor) -> list[Tensor]:
        """Level 0 in one window. Its gradient is scaled up to stand for the whole level's."""
        sides = [min(self.window, side) for side in flow.shape[2:]]
        corner = [int(torch.randint(side - own + 1, ())) for side, own in zip(flow.shape[2:], sides, strict=True)]
        nodes: Any = (..., *(slice(start, start + side) for start, side in zip(corner, sides, strict=True)))
        voxels: Any = (..., *(slice(2 * start, 2 * (start + side)) for start, side in zip(corner, sides, strict=True)))
        flows, part = [], flow[nodes]
        for repeat in range(self.training_repeats[0]):
            part = part.detach()
            warped = warp_window(images[:, :1], dilate(part), [2 * start for start in corner])
            part = self._updated(part, self._velocity(part, images[:, 1:][voxels], warped, lungs[nodes], 0, repeat))
            whole = flow.detach().clone()
            whole[nodes] = torch.lerp(part.detach(), part, flow.numel() / part.numel())
            flows.append(whole)
        return flows

    def flows(self, pair: Tensor, finest: int = 0) -> list[Tensor]:
        """The flow after every repeat, down to the size that `finest` halvings leave. At 0, the last is full size."""
        check_input(pair, self.stride, self.least)
        pyramid = normalised_pyramid(pair.float(), len(self.repeats))
        lungs = [halved((pair[:, 1:] < self.wall).float())]
        for _ in self.repeats[1:]:
            lungs.append(halved(lungs[-1]))
        flows: list[Tensor] = []
        for level in range(len(pyramid) - 1, max(finest - 1, 0) - 1, -1):
            flow = dilate(flows[-1].detach()) if len(flows) else torch.zeros_like(lungs[level]).repeat(1, 3, 1, 1, 1)
            if self.training and level == 0 and not torch.jit.is_scripting():
                flows += self._level_in_window(flow, pyramid[0], lungs[0])
            else:
                flows += self._level(flow, pyramid[level], lungs[level], level)
        if finest == 0:
            flows.append(dilate(flows[-1]))
        return flows

    def forward(self, pair: Tensor) -> Tensor:
        return self.flows(pair)[-1]
