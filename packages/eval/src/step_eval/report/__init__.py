"""What reports are made of: tables, plots and the page, and the sections on the benchmarks."""
