"""The page at which a person lets an MCP client act for them."""

from django.http import HttpResponse
from django.shortcuts import render

from narrows.problems import Problem
from narrows_server.console import startup
from narrows_server.console.oauth import addresses
from narrows_server.console.pages.layout.visits import Visit, page
from narrows_server.principals import queries, tokens
from narrows_server.principals.presence import is_fresh


@page(posts=True)
def authorize_page(visit: Visit) -> HttpResponse:
    from narrows_server.console.oauth.consent import ConsentRequest  # Start-up need not wait for Authlib.

    asked = ConsentRequest(visit.http, visit.account)
    toolsets = _toolsets_for(visit, asked.resource)
    context = {
        "client": asked.client.name,
        "destination": addresses.destination(asked.redirect_uri),
        "is_on_this_device": addresses.is_on_this_device(asked.redirect_uri),
        "toolsets": toolsets,
        "only": asked.resource.toolset,
        "days": tokens.DEFAULT_DAYS,
        "has_fresh_sign_in": is_fresh(visit.presence),
    }
    if visit.posted is None:
        return render(visit.http, "accounts/authorize.html", context)
    allows = visit.form_field("action") == "allow" and bool(toolsets)
    try:
        address = asked.answer(visit.presence, allows=allows)
    except Problem as problem:
        return render(visit.http, "accounts/authorize.html", context | {"problem": problem}, status=problem.status)
    # The `form-action` policy would stop a redirect to the client, and any that the client makes in turn.
    response = render(visit.http, "accounts/authorize_answered.html", context | {"address": address, "allows": allows})
    response["Refresh"] = f"0; url={address}"
    return response


def _toolsets_for(visit: Visit, resource: addresses.Resource) -> list[str]:
    """Return the names of the toolsets that a token for this endpoint could call now."""
    own = queries.jobs_for_agents(visit.account)
    names = [job.name for job in startup.catalog().values() if job.is_toolset and resource.toolset in ("", job.name)]
    return sorted(name for name in names if own is None or name in own)
