"""Processing many files: input discovery, output names, the runner, resuming, and result formats."""
