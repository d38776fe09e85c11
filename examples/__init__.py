"""Example jobs, each with a sample service to act on. A `jobs.py` stands alone: copy it and change it."""
