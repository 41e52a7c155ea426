"""A resumable job, and the workers that run its units, in this process or on Ray."""
