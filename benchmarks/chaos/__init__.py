"""Gated writes under kills, freezes and outages, counted at their target."""
