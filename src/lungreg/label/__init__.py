"""lungreg as a MONAI Label app. It needs the extra `label`; see docs/label.md."""
