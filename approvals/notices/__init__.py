"""Telling people that something waits for them: the outbox, the ladder, and delivery."""
