"""The benchmarks and users' own tasks: their data, draws and protocols."""
