"""CDIDN (Zhao et al., 2023): a feature pyramid whose flows are joined from the top down."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lungreg.errors import InputError
from lungreg.networks.layers import Warp, channels_last, check_input, convolution, dilate, head, integrator
from lungreg.runtime.switches import switch

MAX_GRADE = 7
SQUARINGS = 7  # T at level 0; one fewer at each level above


def receptive_field(grade: int) -> int:
    """How many slices one output of an ARU's encoder-decoder layers can see."""

    def reach(low: int, high: int, depth: int) -> tuple[int, int]:
        low, high = low // 2 - 1, high // 2 + 1  # back through the upsampling and Conv 2
        if depth > 1:
            low, high = reach(low, high, depth - 1)
        return 2 * low - 1, 2 * high + 2  # back through the pooling and Conv 1

    return max(high - low + 1 for low, high in (reach(at, at, grade) for at in range(2**grade)))


def grades_for(slices: int, top_level: int = 4) -> list[int]:
    """Equation 3: each level's Grade, from level 0 up, for a training volume of this many slices."""
    grades: list[int] = []
    for level in reversed(range(top_level + 1)):
        depth = sum(receptive_field(grade) <= slices >> level for grade in range(1, MAX_GRADE + 1))
        grades.insert(0, min(max(depth, 1), grades[0] + 1 if grades else MAX_GRADE))
    return grades


class EncoderDecoder(nn.Module):
    """Section 3.2.1: each Grade adds Conv 1, a pooling, Conv 2, an upsampling and a skip connection."""

    def __init__(self, inputs: int, width: int, grade: int) -> None:
        super().__init__()
        deeper = min(2 * width, 32)
        self.conv1 = convolution(inputs, width)
        self.inner = EncoderDecoder(width, deeper, grade - 1) if grade > 1 else nn.Identity()
        self.conv2 = convolution(2 * deeper if grade > 1 else width, width, padding=0)

    def forward(self, x: Tensor) -> Tensor:
        skip = self.conv1(x)
        x = self.inner(F.max_pool3d(skip, 2, ceil_mode=True))
        # Padded here because oneDNN's own padding gives wrong bfloat16 gradients on a 2 x 2 x 2 volume.
        x = F.interpolate(self.conv2(F.pad(x, (1, 1, 1, 1, 1, 1))), scale_factor=2.0)
        return torch.cat([x[:, :, : skip.shape[2], : skip.shape[3], : skip.shape[4]], skip], 1)


class Level(nn.Module):
    """One step of equation 6: an ARU predicts this level's flow, and an IDM joins it to the main flow."""

    def __init__(
        self, level: int, features: int, above: int, width: int, grade: int, refine: bool, squarings: int
    ) -> None:
        super().__init__()
        self.refine, self.unit = refine, 0.5**level  # every ARU answers in voxels of level 0
        self.upsample = nn.ConvTranspose3d(above, features, 2, 2) if above else nn.Identity()
        self.aru = nn.Sequential(
            EncoderDecoder((3 if above else 2) * features, width, grade), convolution(2 * width, width), head(width)
        )
        self.warp, self.integrate = Warp(), integrator(squarings)
        with torch.no_grad():  # most first filters start on the two streams' difference, where motion shows
            weight = self.aru.get_parameter("0.conv1.0.weight")
            weight[: width * 3 // 4, :features] *= 3
            weight[: width * 3 // 4, features : 2 * features] = -weight[: width * 3 // 4, :features]
            weight[:, 2 * features :] *= 0.1

    def forward(self, fixed: Tensor, moving: Tensor, above: tuple[Tensor, Tensor] | None) -> Tensor:
        """`above` holds the next level's moving features and aggregate flow."""
        if above is None:
            return self.integrate(self.unit * self.aru(torch.cat([fixed, moving], 1)).float().contiguous())
        warped = self.upsample(channels_last(self.warp(above[0], above[1])))
        flow = self.unit * self.aru(channels_last(torch.cat([fixed, moving, warped], 1))).float().contiguous()
        main = dilate(above[1])
        if self.refine:  # the IDM's part 1
            main = self.warp(main, flow)
        return self.integrate(main + flow)  # its part 2, equation 4


class CDIDN(nn.Module):
    """`refine` and `integrate` switch the IDM's parts 1 and 2: v1 has neither, v2 and v3 one each, v4 both.

    There is a level for each of the `grades`, from level 0, the images themselves, to the top. `widths` run the same
    way, and the last serves all further levels. The input is multiplied by `gain`, which speeds up learning.
    No level squares more often than `squarings`: with 3, training is far faster and the weights serve for 7 too.
    """

    def __init__(
        self,
        grades: Sequence[int],
        widths: Sequence[int] = (8, 16, 32, 32, 32),
        refine: bool = True,
        integrate: bool = True,
        gain: float = 4.0,
        squarings: int = SQUARINGS,
    ) -> None:
        super().__init__()
        if not grades or min(grades) < 1 or not widths:
            raise InputError(f"CDIDN needs a width, and a grade from 1 up for each level, but got {list(grades)}.")
        widths = [widths[min(level, len(widths) - 1)] for level in range(len(grades))]
        self.grades, self.widths = list(grades), widths
        self.stride = 2 ** (len(grades) - 1)  # what each side must be a multiple of
        self.least = 2 * self.stride  # the top level needs two voxels to interpolate between
        refine, integrate = switch("refine", refine), switch("integrate", integrate)
        self.refine, self.integrate, self.gain = refine, integrate, gain
        features = [1, *widths[1:], 0]
        self.pyramid = nn.ModuleList(
            nn.Sequential(convolution(below, width, stride=2), convolution(width, width), convolution(width, width))
            for below, width in zip(features, widths[1:], strict=False)
        )
        steps = [max(min(SQUARINGS - level, squarings), 1) * integrate for level in range(len(grades))]
        self.levels = nn.ModuleList(
            Level(i, features[i], features[i + 1], widths[i], grade, refine, steps[i])
            for i, grade in reversed(list(enumerate(grades)))
        )
        self._start_as_image_pyramid()

    @torch.no_grad()
    def _start_as_image_pyramid(self) -> None:
        """Features start near a blurred image, which changes smoothly with motion.

        From random features alone, the loss stays flat for many hundreds of steps.
        """
        taps = torch.tensor([0.25, 0.5, 0.25])
        smooth, keep = taps[:, None, None] * taps[:, None] * taps, F.pad(torch.ones(1, 1, 1), (1,) * 6)
        layers = [layer for layer in self.pyramid.modules() if isinstance(layer, nn.Conv3d)]
        for layer in layers:
            outputs, inputs = layer.weight.shape[:2]
            same = torch.arange(outputs)[:, None] % inputs == torch.arange(inputs)
            layer.weight.mul_(0.2).add_(same[..., None, None, None] * (smooth if layer.stride[0] > 1 else keep))
        for module in self.levels.modules():
            if isinstance(module, nn.ConvTranspose3d):
                module.weight.mul_(0.2).add_(torch.eye(*module.weight.shape[:2])[..., None, None, None])

    def flows(self, pair: Tensor, finest: int = 0) -> list[Tensor]:
        """Equation 7: the aggregate flow of each level, from the top down to `finest`."""
        check_input(pair, self.stride, self.least)
        streams = [torch.cat([pair[:, 1:], pair[:, :1]]) * self.gain]  # the two streams share their weights
        for layer in self.pyramid:
            streams.append(channels_last(layer(streams[-1])))
        flows: list[Tensor] = []
        above: tuple[Tensor, Tensor] | None = None
        for level in self.levels:
            if len(streams) > finest:
                fixed, moving = streams.pop().chunk(2)
                flows.append(level(fixed, moving, above))
                above = (moving, flows[-1])
        return flows

    def forward(self, pair: Tensor) -> Tensor:
        return self.flows(pair)[-1]
