"""Dlung and CDIDN. Both take (N, 2, D, H, W), moving then fixed, and give a displacement in voxels."""

from lungreg.networks.cdidn import CDIDN, grades_for
from lungreg.networks.dlung import Dlung

__all__ = ["CDIDN", "Dlung", "grades_for"]
