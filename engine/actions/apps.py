"""Add apps: toolsets whose callers declare and run their own tools."""

from django.db import transaction

from narrows.definitions import declaration
from narrows.problems import Conflict, Invalid, NotFound
from narrows.values import codec
from narrows_server.audit.actions import changing_system
from narrows_server.database import locks
from narrows_server.engine.jobs.catalog import job_need
from narrows_server.principals import actions as principals
from narrows_server.principals import tokens
from narrows_server.principals.roles import Role
from narrows_server.runs import former_names, live_workers
from narrows_server.runs.models import App, Job, Run


def add(actor: str, name: str, owner: str = "") -> str:
    """Add an app and its agent account, and return the account's first token."""
    try:
        declaration.checked_name(name)
    except ValueError as error:
        raise Invalid("invalid_name", str(error), field="name") from None
    owner = _checked_owner(owner)
    with transaction.atomic():
        locks.take()
        if App.objects.filter(job=name).exists():
            detail = f"There is already an app named {name}. For another token, run: narrows token add {name}"
            raise Conflict("name_taken", detail, field="name")
        if _is_a_job(name):
            raise Conflict("name_taken", f"There is a job named {name}. Give the app another name.", field="name")
        job = Job.objects.update_or_create(name=name, defaults={"owner": owner})[0]
        account = principals.add_account(actor, name, [Role.AGENT], jobs=[job])
        with changing_system(actor) as chain:
            App.objects.create(job=job, account=account)
            chain.record("app.added", name, owner=owner)
        return tokens.add(actor, account)


def set_owner(actor: str, name: str, owner: str) -> None:
    """Name the person or group who gets the app's escalations from now on."""
    owner = _checked_owner(owner)
    with changing_system(actor) as chain:
        if not Job.objects.filter(name=name, app__isnull=False).update(owner=owner):
            raise NotFound("no_such_app", f"There is no app {name!r}. `narrows app list` shows them all.")
        chain.record("app.owner_set", name, owner=owner)


def _checked_owner(owner: str) -> str:
    owner = codec.clean(owner).strip()
    if len(owner) > 150:
        raise Invalid("invalid_name", "An owner's name has at most 150 characters.", field="owner")
    return owner


def _is_a_job(name: str) -> bool:
    """Return whether a job has or had this name. A job's row does not show that, since roles can be given early."""
    is_served = any(live_workers.anyone_offers(job_need(name, is_toolset=each)) for each in (False, True))
    return is_served or Run.objects.filter(job=name).exists() or former_names.load().present(name) != name
