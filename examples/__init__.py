"""Example jobs, each with a sample service to act on. Copy one and change it."""
