"""Requests, votes, grants and escalations."""
