"""The two-headed model, in memory: training, live row solves and scoring. No I/O."""
