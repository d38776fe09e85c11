"""API routes."""

from ninja import Router

router = Router(tags=["apps"])
