"""Payments, and their refunds."""
