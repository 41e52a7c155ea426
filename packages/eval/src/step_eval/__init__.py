"""Benchmarks, metrics and reports for STEP models.

`step_eval.metrics.score` scores strings, `step_eval.grid.run_grid` runs tasks, and
`step_eval.report.write_report` reports on them. Importing this package loads none of them.
"""
