"""The API route from which a coding agent's hook gets its rules."""

from typing import Any

from ninja import Router
from pydantic import BaseModel

from narrows.problems import NotFound
from narrows_server.approvals.hook_rules import queries
from narrows_server.console.api.callers import Caller
from narrows_server.console.api.schemas import responses
from narrows_server.runs.models import App

router = Router(tags=["apps"])


class HookRulesOut(BaseModel):
    app: str
    version: int
    rules: dict[str, Any]


@router.get("/hook-rules", response=responses(HookRulesOut))
def get_hook_rules(request: Caller) -> HookRulesOut:
    """Return the hook rules of the token's own app. `version` is 0 while they are the defaults."""
    try:
        app = request.auth.app.job_id
    except App.DoesNotExist:
        detail = "This token is not an app's, so it has no hook rules. Run `narrows login`, or `narrows app add NAME`."
        raise NotFound("no_such_app", detail) from None
    current = queries.in_force(app)
    return HookRulesOut(app=app, version=current.version, rules=current.choices.rules())
