"""Work out what an approval would grant: the proposal, narrowed by it and by every approval before it."""

from narrows import Failed
from narrows.arguments import scope
from narrows.problems import Conflict, Invalid
from narrows.values.codec import Arguments
from narrows_server.approvals.actions import requests
from narrows_server.approvals.actions.votes_and_grants import Ballot, EffectiveCall
from narrows_server.approvals.models import Exclusion, Request
from narrows_server.approvals.vote_limits import Limits
from narrows_server.engine import changed_tools
from narrows_server.engine.jobs import app_tools, call_arguments
from narrows_server.engine.jobs.catalog import Catalog
from narrows_server.engine.user_code.hooks import HookFailed, Hooks


def of(catalog: Catalog, request: Request, ballot: Ballot, limits: Limits) -> EffectiveCall:
    """Return the call that the ballot would grant within `limits`. Raise a Problem if it cannot be granted."""
    why = changed_tools.why_outdated(catalog, request)
    if why:
        raise Conflict("tool_changed", f"{why} This request will be asked again, so your approval was not recorded.")
    proposal = request.proposal
    longest = int(request.longest_validity)
    if ballot.valid_for is not None and not 1 <= ballot.valid_for <= longest:
        raise Invalid("not_narrower", f"valid_for must be from 1 to {longest} seconds.", field="valid_for")
    if request.is_batch:
        return _of_batch(request, ballot)
    if ballot.exclude:
        raise Invalid("invalid_vote", "Only a batch has items to exclude.", field="exclude")
    try:
        choices = [limits.narrow, ballot.narrow]
        arguments = scope.intersect(proposal.arguments, proposal.scopes, choices)
    except scope.NotNarrower as error:
        raise Invalid("not_narrower", str(error), field=error.parameter) from None
    if not scope.changed(proposal.arguments, arguments):
        return EffectiveCall.as_proposed(proposal)
    return _narrowed(app_tools.catalog_for(request.run, catalog), request, arguments)


def _of_batch(request: Request, ballot: Ballot) -> EffectiveCall:
    if ballot.narrow:
        raise Invalid("not_narrower", "A batch is narrowed by excluding items.", field="narrow")
    unknown_ids = ballot.exclude - set(request.items.values_list("id", flat=True))
    if unknown_ids:
        raise Invalid("not_narrower", f"{min(unknown_ids)} is not an item of this batch.", field="exclude")
    left_out = ballot.exclude.union(Exclusion.objects.filter(vote__request=request).values_list("item", flat=True))
    kept = set(requests.live_items(request).values_list("id", flat=True)) - left_out
    if not kept:
        raise Invalid("not_narrower", "That would leave no item. To allow nothing, deny the request.", field="exclude")
    return EffectiveCall({}, request.summary, None, len(kept))


def _narrowed(catalog: Catalog, request: Request, chosen: Arguments) -> EffectiveCall:
    """Validate narrowed arguments with the tool's own code, and run its summary and preview hooks on them."""
    proposal = request.proposal
    tool = catalog.write(proposal.job, proposal.tool)
    # The code is enough: this process need not have the workers' environment, and they check the values themselves.
    if tool is None or proposal.pinned is None or tool.pinned.code != proposal.pinned.code:
        raise Conflict(
            "tool_changed",
            f"This server does not have {proposal.tool} as it was when the request was made, so it cannot check "
            "a narrowing. Nothing was decided. Try again when the deploy has finished, or request changes.",
        )
    try:
        arguments = tool.parameters.normalise(chosen, stored=True)
        names = call_arguments.names(tool, arguments)
    except Failed as error:
        raise Invalid("invalid_narrowing", error.reason, field=getattr(error, "parameter", "")) from None
    unaltered = all(scope.is_within(a, b, proposal.scopes) for a, b in ((arguments, chosen), (chosen, arguments)))
    if not unaltered or names != (proposal.target, proposal.once):
        raise Invalid("invalid_narrowing", f"{proposal.tool}'s validators would change what you chose.")
    hooks = Hooks(tool, proposal.call)
    try:
        # An app's preview runs only in its caller, which need not be there now.
        preview = None if isinstance(tool, app_tools.CallerTool) else hooks.preview(arguments)
        return EffectiveCall(arguments, hooks.summary(arguments, proposal.target), preview)
    except HookFailed as error:
        raise Invalid("preview_failed", f"The narrowed call cannot be shown, so it was not approved. {error}") from None
