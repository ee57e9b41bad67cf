"""Many pairs: cohorts, and the public benchmarks."""
