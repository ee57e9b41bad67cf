"""The papers' preprocessing as MONAI transforms. docs/papers.md maps each step to its paper."""

from lungreg.transforms.array import ClusterLungs, CropToLungs, EnhanceVessels, SegmentLungs, ThresholdLungs
from lungreg.transforms.dictionary import ClusterLungsd, CropToLungsd, EnhanceVesselsd, SegmentLungsd, ThresholdLungsd
from lungreg.transforms.pair import PreparePair
from lungreg.transforms.papers import CdidnIntensities, DlungIntensities

__all__ = [
    "CdidnIntensities",
    "ClusterLungs",
    "ClusterLungsd",
    "CropToLungs",
    "CropToLungsd",
    "DlungIntensities",
    "EnhanceVessels",
    "EnhanceVesselsd",
    "PreparePair",
    "SegmentLungs",
    "SegmentLungsd",
    "ThresholdLungs",
    "ThresholdLungsd",
]
