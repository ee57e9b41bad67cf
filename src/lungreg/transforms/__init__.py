"""The bundles' preprocessing and postprocessing, as MONAI transforms. docs/monai.md lists them."""

from lungreg.transforms.array import (
    ClusterLungs,
    CropToLungs,
    EnhanceVessels,
    KeepLungs,
    LoadScan,
    SegmentLungs,
    ThresholdLungs,
)
from lungreg.transforms.dictionary import (
    ClusterLungsd,
    CropToLungsd,
    EnhanceVesselsd,
    KeepLungsd,
    LoadScand,
    SegmentLungsd,
    ThresholdLungsd,
)
from lungreg.transforms.fields import RestoreFieldd, WarpScand
from lungreg.transforms.pair import AlignLungsd, PreparePair, ResampleAndCropd, ShareViewd, StackPaird
from lungreg.transforms.tensors import to_ddf, to_metatensor

__all__ = [
    "AlignLungsd", "ClusterLungs", "ClusterLungsd", "CropToLungs", "CropToLungsd", "EnhanceVessels", "EnhanceVesselsd",
    "KeepLungs", "KeepLungsd", "LoadScan", "LoadScand", "PreparePair", "ResampleAndCropd", "RestoreFieldd",
    "SegmentLungs", "SegmentLungsd", "ShareViewd", "StackPaird", "ThresholdLungs", "ThresholdLungsd", "WarpScand",
    "to_ddf", "to_metatensor",
]  # fmt: skip
