"""Assembling the REST API from each module's routes."""

from functools import cache
from typing import Any

from django.http import HttpRequest
from ninja import NinjaAPI
from ninja.openapi.schema import OpenAPISchema, get_schema
from ninja.operation import Operation
from ninja.parser import Parser

from narrows.values import codec
from narrows_server.console.api import (
    alertmanager,
    apps,
    audit,
    calls,
    continuations,
    errors,
    escalations,
    freezes,
    hook_rules,
    items,
    requests,
    rules,
    runs,
    schedules,
)
from narrows_server.console.api.callers import TokenAuth


class StrictJson(Parser):
    """A body parser that applies the strict JSON rules of `codec.parse`."""

    def parse_body(self, request: HttpRequest) -> Any:
        return codec.parse(request.body)


_cached_schema = cache(get_schema)  # It takes far longer than any page, and anyone may ask for it.


class _Api(NinjaAPI):
    def get_openapi_schema(
        self, *, path_prefix: str | None = None, path_params: dict[str, Any] | None = None
    ) -> OpenAPISchema:
        return _cached_schema(self, self.get_root_path(path_params or {}) if path_prefix is None else path_prefix)

    def get_openapi_operation_id(self, operation: Operation) -> str:
        """Name an operation after its view alone.

        Generated clients name their methods by this id, so it must not change when a module moves.
        """
        return str(operation.view_func.__name__)


api = _Api(title="Narrows", version="1", auth=TokenAuth(), parser=StrictJson(), docs_url=None)
errors.install(api)
for module in (
    runs,
    calls,
    apps,
    hook_rules,
    continuations,
    schedules,
    alertmanager,
    requests,
    items,
    escalations,
    freezes,
    rules,
    audit,
):
    api.add_router("", module.router)
