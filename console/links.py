"""The addresses of console pages, for use outside the console."""

from typing import Literal
from uuid import UUID

from django.conf import settings
from django.http import HttpRequest


def page_url(request: HttpRequest, kind: Literal["runs", "requests", "escalations"], row: UUID) -> str:
    path = f"/{kind}/{row}/"
    return f"{settings.NARROWS_URL}{path}" if settings.NARROWS_URL else request.build_absolute_uri(path)
