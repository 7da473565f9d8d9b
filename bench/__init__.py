"""The benchmarks that `scripts/bench` runs. Each file is one group, and `workloads/` has the jobs that they measure."""
