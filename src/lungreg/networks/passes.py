"""An inferer that runs a network several times, each time on what the passes before have left."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from monai.inferers import Inferer
from torch import Tensor

from lungreg.errors import InputError
from lungreg.networks.layers import Warp, check_input, dilate, halved

STRIDE, LEAST = 16, 32  # for a network that does not state its own, such as an exported one


class PassesInferer(Inferer):
    """Coarse to fine. Each pass sees the moving image warped by the flow so far, and the flows are composed.

    A network errs alike each time that it is shown the same pair, so its errors would add up. Every second pass
    therefore swaps the two images, and every second two passes mirror them.

    Args:
        halvings: For each pass, how often the images are halved first. `[0]` is the papers' single pass.
    """

    def __init__(self, halvings: Sequence[int] = (0,)) -> None:
        if not isinstance(halvings, Sequence) or not halvings or any(count not in range(4) for count in halvings):
            raise InputError(f"halvings is {halvings}; expected a list with a number from 0 to 3 for each pass.")
        self.halvings, self.warp = [int(count) for count in halvings], Warp()

    def _pass(self, pair: Tensor, network: Any, halvings: int) -> Tensor:
        if not halvings:
            return network(pair)
        for _ in range(halvings):
            pair = halved(pair)
        depth, rows, columns = sides = pair.shape[2:]
        stride, least = getattr(network, "stride", STRIDE), getattr(network, "least", LEAST)
        padding = [n for side in sides[::-1] for n in (0, max(-side % stride, least - side))]
        flow = network(F.pad(pair, padding, "replicate"))[..., :depth, :rows, :columns]
        for _ in range(halvings):
            flow = dilate(flow)
        return flow

    def _step(self, pair: Tensor, network: Any, number: int) -> Tensor:
        is_swapped, is_mirrored = number % 2, number // 2 % 2
        pair = pair.flip(1) if is_swapped else pair
        step = self._pass(pair.flip(-1) if is_mirrored else pair, network, self.halvings[number])
        if is_mirrored:
            step = step.flip(-1) * step.new_tensor([1, 1, -1]).view(3, 1, 1, 1)
        return -step if is_swapped else step  # a later pass's step is small, so this is nearly its inverse

    def __call__(self, inputs: Tensor, network: Any, *args: Any, **kwargs: Any) -> Tensor:
        check_input(
            inputs, max(getattr(network, "stride", STRIDE), 2 ** max(self.halvings)), getattr(network, "least", 1)
        )
        moving, fixed = inputs.chunk(2, 1)
        flow = self._step(inputs, network, 0)
        for number in range(1, len(self.halvings)):
            step = self._step(torch.cat([self.warp(moving, flow), fixed], 1), network, number)
            flow = self.warp(flow, step) + step
        return flow
