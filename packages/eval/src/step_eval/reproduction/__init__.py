"""`step-eval reproduce`: every stage from text to a report, at the size that a scale sets."""
