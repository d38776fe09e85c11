from typing import Any

from django.http import HttpRequest
from ninja import NinjaAPI
from ninja.parser import Parser
from pydantic_core import from_json

from console.api import alertmanager, errors, escalations, requests, runs
from console.api.callers import TokenAuth


class StrictJson(Parser):
    def parse_body(self, request: HttpRequest) -> Any:
        """Refuses NaN, lone surrogates and runaway nesting, all of which the standard parser lets in."""
        return from_json(request.body, allow_inf_nan=False)


api = NinjaAPI(title="Narrows", version="1", auth=TokenAuth(), parser=StrictJson(), docs_url=None)
errors.install(api)
for module in (runs, alertmanager, requests, escalations):
    api.add_router("", module.router)
