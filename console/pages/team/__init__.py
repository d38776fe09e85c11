"""Settings: my address and deputies and, for an admin, channels and people."""
