"""Tracking lung lesions from visit to visit. See docs/track.md."""
