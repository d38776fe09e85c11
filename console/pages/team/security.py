"""The page of the viewer's own credentials: password, authenticator app, passkeys and tokens."""

import segno
from django.conf import settings
from django.contrib.auth import update_session_auth_hash
from django.http import HttpResponse
from django.utils.safestring import SafeString

from narrows.problems import Forbidden, Invalid, Problem
from narrows_server.console.pages.accounts import first_sign_in
from narrows_server.console.pages.layout import sessions
from narrows_server.console.pages.layout.visits import Visit, page
from narrows_server.console.pages.team import tabs
from narrows_server.console.shared import links
from narrows_server.principals import actions, authenticators, sso_reports, tokens
from narrows_server.principals.models import Account
from narrows_server.principals.presence import Method, Presence, require_fresh

_NEW_SECRET = "authenticator"


@page(posts=True, enrols=True)
def security(visit: Visit) -> HttpResponse:
    me = visit.account
    action = visit.form_field("action")
    problem = None
    token = ""
    if visit.posted is not None:
        try:
            _require(visit, action)
            if action == "token":
                token = add_token(visit, me)
            elif action == "begin_app":
                sessions.hold(visit.http, _NEW_SECRET, authenticators.new_secret())
            else:
                return tabs.submit(visit, _FORMS)
        except Problem as refusal:
            problem = refusal
    secret = sessions.held(visit.http, _NEW_SECRET) if action in ("begin_app", "add_app") else ""
    context = {
        "must_enrol": visit.must_enrol,
        "takes_password": settings.NARROWS_PASSWORDS != "off",
        "provider_confirms": bool(me.sso_subject) and sso_reports.provider_confirms(me),
        "secret": secret,
        "qr": _qr_code(authenticators.address(me, secret)) if secret else "",
        "passkeys": list(me.passkeys.order_by("id")),
        **about_tokens(visit, me, token),
    }
    return tabs.show(visit, "security", context, watched=None, problem=problem)


def about_tokens(visit: Visit, account: Account, new: str) -> dict[str, object]:
    """Return the template context for an account's tokens.

    A new token is shown in the answer to its form: to outlast a redirect, it would have to be stored.
    """
    return {
        "tokens": list(tokens.held_by(account).select_related("account", "person").order_by("id")),
        "new_token": new,
        "days": visit.form_field("days", str(tokens.DEFAULT_DAYS)),
        "most_days": tokens.MAX_DAYS,
    }


def add_token(visit: Visit, account: Account) -> str:
    return tokens.add(visit.account.actor, account, label=visit.form_field("label"), days=visit.number("days"))


def revoke_token(visit: Visit, account: Account | None = None) -> str:
    tokens.revoke(visit.account.actor, account or visit.account, visit.number("token"))
    return "The token is revoked."


def _require(visit: Visit, action: str) -> None:
    if action == "revoke":
        return
    require_fresh(visit.presence, "change how your account is reached")
    if visit.account.sso_subject:
        if action == "password":
            raise Forbidden("no_right", "You sign in at your company's provider, so that is where to change this.")
        return
    if visit.must_enrol and action not in ("begin_app", "add_app", "add_passkey"):
        raise Forbidden("no_right", "Add a passkey or an authenticator app first.")
    if visit.must_enrol and (visit.account.authenticator or visit.account.passkeys.exists()):
        raise Forbidden("sign_in_needed", "This account already has a passkey or an app. Confirm with that first.")
    if settings.NARROWS_PASSWORDS == "off" and action in ("begin_app", "add_app", "password"):
        raise Forbidden("no_passwords", "Passwords are turned off here. Add a passkey.")


def _set_password(visit: Visit) -> str:
    actions.set_password(visit.account.actor, visit.account, first_sign_in.new_password(visit.http))
    update_session_auth_hash(visit.http, visit.account)
    return "Your password is changed, and you are signed out everywhere else."


def _add_app(visit: Visit) -> str:
    if not (secret := sessions.held(visit.http, _NEW_SECRET)):
        raise Invalid("too_late", "That took too long. Begin again.")
    authenticators.add(visit.account, secret, visit.form_field("code"))
    del visit.http.session[_NEW_SECRET]
    if visit.account.sso_subject:
        sessions.remember(visit.http, Presence.now(Method.SSO_AND_CODE))
        return "From now on, a code from the app confirms that it is you."
    sessions.remember(visit.http, Presence.now(Method.CODE))
    return "From now on, your password is followed by a code from the app."


def _remove_app(visit: Visit) -> str:
    authenticators.remove(visit.account)
    return "The authenticator app is removed."


def _add_passkey(visit: Visit) -> str:
    from narrows_server.principals import passkeys

    challenge = sessions.spend_challenge(visit.http)
    passkeys.add(
        visit.account, links.site(visit.http), challenge, visit.form_field("passkey"), visit.form_field("label")
    )
    sessions.remember(visit.http, Presence.now(Method.PASSKEY))
    if visit.account.sso_subject:
        return "The passkey is added. It confirms that it is you."
    return "The passkey is added. It signs you in with no password."


def _remove_passkey(visit: Visit) -> str:
    from narrows_server.principals import passkeys

    passkeys.remove(visit.account, visit.number("passkey"))
    return "The passkey is removed."


def _qr_code(address: str) -> SafeString:
    return SafeString(segno.make(address).svg_inline(omitsize=True, light="#fff", title="The secret, as a QR code"))


_FORMS: dict[str, tabs.Form] = {
    "password": _set_password,
    "add_app": _add_app,
    "remove_app": _remove_app,
    "add_passkey": _add_passkey,
    "remove_passkey": _remove_passkey,
    "revoke": revoke_token,
}
