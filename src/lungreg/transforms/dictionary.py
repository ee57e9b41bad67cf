"""Dictionary forms of the array transforms."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from monai.config import KeysCollection
from monai.transforms import CropForegroundd, MapTransform

from lungreg.transforms.array import ClusterLungs, CropToLungs, EnhanceVessels, SegmentLungs, ThresholdLungs


class _EachKey(MapTransform):
    """Stores the array transform's result under each key plus `suffix`. Other options go to that transform."""

    array_form: Callable[..., Callable[[Any], Any]]
    default_suffix = "_lungs"

    def __init__(
        self, keys: KeysCollection, suffix: str | None = None, allow_missing_keys: bool = False, **options: Any
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.suffix = self.default_suffix if suffix is None else suffix
        self.transform = type(self).array_form(**options)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, **{f"{key}{self.suffix}": self.transform(data[key]) for key in self.key_iterator(data)}}


class SegmentLungsd(_EachKey):
    """Adds `KEY_lungs`, from `SegmentLungs`."""

    array_form = SegmentLungs


class ThresholdLungsd(_EachKey):
    """Adds `KEY_lungs`, from `ThresholdLungs`."""

    array_form = ThresholdLungs


class ClusterLungsd(_EachKey):
    """Adds `KEY_lungs`, from `ClusterLungs`."""

    array_form = ClusterLungs


class EnhanceVesselsd(_EachKey):
    """Replaces each image by `EnhanceVessels`' result."""

    array_form = EnhanceVessels
    default_suffix = ""


class CropToLungsd(CropForegroundd):
    """Crops each key about the lung mask in `source_key`. Options such as `value` go to the padding."""

    def __init__(
        self, keys: KeysCollection, source_key: str, size: Sequence[int], stride: int = 16, **padding: Any
    ) -> None:
        super().__init__(keys, source_key, allow_smaller=True)
        self.cropper = CropToLungs(size, stride, **padding)
