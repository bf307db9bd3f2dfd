"""Training runs: `pipeline` is the entry point, and `trainer` performs one step of any method."""
