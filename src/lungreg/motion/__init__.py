"""A respiratory motion model from a 4D-CT. See docs/motion.md."""
