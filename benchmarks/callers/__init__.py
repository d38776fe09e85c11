"""An app's callers under kills and races, counted at their target."""
