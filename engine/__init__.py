"""Runs jobs: the gateway, replay, workers, and the actions that span apps."""
