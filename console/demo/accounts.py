"""The demo's accounts, which are named for their roles."""

import secrets

from engine.catalog import Catalog
from principals import actions
from principals.models import Account
from principals.roles import Role

PEOPLE = {
    Role.OPERATOR: "decides requests",
    Role.OWNER: "resolves escalations, and starts runs for the operator to decide",
    Role.AUDITOR: "reads everything",
}
_ACTOR = "command:demo"


def reset_people(catalog: Catalog) -> str:
    """Their password, which is new at every start."""
    password = secrets.token_hex(8)
    for role in PEOPLE:
        groups = set(catalog.owners().values()) if role is Role.OWNER else ()
        if account := Account.objects.filter(username=role.value).first():
            actions.set_password(_ACTOR, account, password)
        else:
            actions.add_account(_ACTOR, role.value, [role], groups=groups, password=password)
    return password


def agent() -> Account:
    """It starts the runs, so that every person is free to decide them."""
    name = Role.AGENT.value
    return Account.objects.filter(username=name).first() or actions.add_account(_ACTOR, name, [Role.AGENT])
