"""A registration's result: in memory, on disk, and put to use. docs/formats.md describes the folder."""
