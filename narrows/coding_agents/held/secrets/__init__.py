"""Keeps secrets out of a request. `command_masking` is for shell commands, and `masking` for all other text."""
