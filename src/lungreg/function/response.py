"""The parametric response map of Galbán et al. (2012), on the expiration's voxels."""

from __future__ import annotations

import numpy as np

from lungreg.anatomy.hounsfield import EMPHYSEMA_HU, TRAPPED_AIR_HU
from lungreg.function.lungs import Lungs, nearest_on
from lungreg.geometry import Image
from lungreg.geometry import morphology as morph
from lungreg.geometry.grid import Array
from lungreg.geometry.sampling import masked_blur
from lungreg.pair import Pair
from lungreg.registration.checks.confidence import LOW_CONFIDENCE
from lungreg.registration.result import Registration
from lungreg.runtime.threads import together

CLASSES = {"normal": 1, "fsad": 2, "emphysema": 3, "unclassified": 4}
UNSETTLED, UNSEEN = 5, 6
LABELS = CLASSES | {"unsettled": UNSETTLED, "unseen": UNSEEN}
DENSEST_HU = -500  # Galbán leaves out what is denser, as vessel, airway wall or pleura
FILTER = f"a 3 x 3 x 3 median of each scan's own lung voxels under {DENSEST_HU} HU, without the outermost layer"
SLIP_MM = 5.0  # the standard deviation of the window over which a doubtful match may have slipped
AGREEING = 0.75  # of the lung in that window; vessels and pleura disagree even in the plainest emphysema
# By whether the expiration is dark, plus twice whether the inspiration is.
_CLASS_OF = np.array([CLASSES[name] for name in ("normal", "fsad", "unclassified", "emphysema")], np.uint8)


def median_is_under(hu: Array, inside: Array, limit_hu: float) -> Array:
    """Where the median of the `inside` voxels among each 3 x 3 x 3 is under the limit.

    That is so exactly where most of them are, and counting is far faster than sorting.
    """
    votes = 2 * (inside & (hu < limit_hu)).view(np.int8) - inside.view(np.int8)
    for axis in range(3):
        source, votes = votes.swapaxes(0, axis), votes.copy()
        votes.swapaxes(0, axis)[1:] += source[:-1]
        votes.swapaxes(0, axis)[:-1] += source[1:]
    return np.asarray(votes > 0)


def _is_dark(lungs: Lungs, limit_hu: float) -> Array:
    """The outermost voxels are mixed with the pleura, so they take the answer of the lung beneath them."""
    return median_is_under(lungs.hu, morph.shrink(lungs.inside) & (lungs.hu < DENSEST_HU), limit_hu)


def _is_even(dark: Array, lungs: Lungs) -> Array:
    """Where nearly all lung nearby gives the same answer, so that a slip of the field would not change it."""
    (some, grid), (whole, _) = (
        Image(mask.view(np.uint8), lungs.grid).binned(SLIP_MM, (0, 1)) for mask in (dark & lungs.inside, lungs.inside)
    )
    share = masked_blur(some / whole.clamp(min=1e-3), whole, grid, SLIP_MM).numpy()
    mostly_dark, mostly_not = (nearest_on(Image(m, grid), lungs.grid) for m in (share > AGREEING, share < 1 - AGREEING))
    return np.where(dark, mostly_dark, mostly_not)


def response_map(lungs: Pair[Lungs], registration: Registration) -> tuple[Array, Array]:
    """One of `LABELS` for each voxel of the expiration's lungs, with 0 around them; and where the field is doubtful.

    Each scan is thresholded on its own voxels. Only the answer is carried, so no density is ever interpolated.
    """
    expiration, inspiration = lungs

    def carried() -> tuple[Array, Array]:
        dark = _is_dark(inspiration, EMPHYSEMA_HU)
        both = Image(dark + 2 * _is_even(dark, inspiration).view(np.uint8), inspiration.grid)
        even, dark = np.divmod(registration.forward.warp(both, expiration.grid, labels=True).voxels, 2)
        return dark, even.view(bool)

    def of_field() -> list[Array]:
        confidence = registration.coarse_confidence
        unseen, low = confidence.voxels == 0, confidence.voxels < LOW_CONFIDENCE
        return [nearest_on(Image(mask, confidence.grid), expiration.grid) for mask in (unseen, low & ~unseen)]

    (emphysema, even), trapped, (unseen, doubtful) = together(
        carried, lambda: _is_dark(expiration, TRAPPED_AIR_HU), of_field
    )
    labels = _CLASS_OF[2 * emphysema + trapped]
    labels[doubtful & ~even] = UNSETTLED
    labels[unseen] = UNSEEN
    return labels * expiration.inside, doubtful
