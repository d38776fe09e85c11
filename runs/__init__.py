"""Jobs, runs, steps, calls and leases, and their transitions."""
