"""Installs the hook in a client's settings, checks that it is in force, and removes it."""
