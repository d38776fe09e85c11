"""Defines the tables for accounts, their roles and their credentials."""

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.contrib.auth.models import PermissionsMixin
from django.db import models
from django.db.models.functions import Lower
from django.utils.crypto import salted_hmac

from narrows.values import codec
from narrows_server.principals import account_names

SCHEDULER, RESTORE, MCP = SYSTEM_ACCOUNTS = ("(schedule)", "(restore)", "(mcp)")
"""The accounts that start scheduled runs, freeze a restored store, and hold the tokens that MCP clients get by OAuth.

Nobody can sign in to, name or change them.
"""


class AccountManager(BaseUserManager["Account"]):
    def get_by_natural_key(self, username: str | None) -> "Account":
        # A phone capitalises the first letter of a name.
        return self.exclude(username__in=SYSTEM_ACCOUNTS).get(account_names.matching("username", username or ""))


class Account(AbstractBaseUser, PermissionsMixin):
    """A person or an agent. Its rights come from its roles alone: `is_superuser` is never consulted."""

    username = models.CharField(max_length=150, unique=True)
    email = models.CharField(max_length=254, blank=True, default="")
    """Where notifications go. The address plays no part in signing in."""
    is_agent = models.BooleanField(default=False)
    is_active = models.BooleanField(default=True)
    standing = models.PositiveIntegerField(default=0)
    """Rises when the account loses the right to vote, or its groups change. A vote counts only while it is the same."""
    times_disabled = models.PositiveIntegerField(default=0)

    sso_subject = models.TextField(blank=True, default="")
    """The identity at the single sign-on provider: issuer, a space, and subject."""
    has_local_roles = models.BooleanField(default=False)
    """With an `sso_subject`, whether its roles are given in Narrows, and not by the provider's groups."""
    vouched_until = models.DateTimeField(null=True)
    """With an `sso_subject`, sessions and tokens work only until this time. Each sign-in at the provider renews it."""
    authenticator = models.TextField(blank=True, default="")
    """The secret of its authenticator app, encrypted."""
    last_code = models.PositiveBigIntegerField(default=0)
    """The 30-second step of the last authenticator code used, so that no code counts twice."""
    invitation = models.CharField(max_length=64, blank=True, default="")
    """The digest of the secret in the link at which the person chooses how to sign in."""
    invited_until = models.DateTimeField(null=True)

    acts_for: "Account | None" = None
    """The person to whom the token that authenticated this account is tied. It is no column."""
    only_job: str = ""
    """With `acts_for`, the one job that the token is for, if it is for one."""

    USERNAME_FIELD = "username"

    objects = AccountManager()

    class Meta:
        constraints = [
            models.UniqueConstraint(Lower("username"), name="names_differ_in_more_than_case"),
            models.UniqueConstraint(
                fields=["sso_subject"], condition=~models.Q(sso_subject=""), name="one_account_a_subject"
            ),
        ]

    def _get_session_auth_hash(self, secret: str | None = None) -> str:
        """Return the value whose change makes Django end a session. Enabling an account revives no old session."""
        held = f"{self.times_disabled}/{self.password}"
        return salted_hmac("narrows.session", held, secret, algorithm="sha256").hexdigest()

    @property
    def has_provider_roles(self) -> bool:
        return bool(self.sso_subject) and not self.has_local_roles

    @property
    def actor(self) -> str:
        """The name that history uses for this account, such as "person:ana"."""
        return f"{'agent' if self.is_agent else 'person'}:{self.username}"


class GlobalRole(models.Model):
    """A role on every job. A role on one job is a django-guardian permission: see `job_roles`."""

    account = models.ForeignKey(Account, models.PROTECT, related_name="global_roles")
    role = models.CharField(max_length=16)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["account", "role"], name="a_role_is_held_once")]


class Deputyship(models.Model):
    """A period in which a deputy has the owner role, wherever the owner has it in their own right."""

    owner = models.ForeignKey(Account, models.PROTECT, related_name="+")
    deputy = models.ForeignKey(Account, models.PROTECT, related_name="+")
    starts_at = models.DateTimeField()
    ends_at = models.DateTimeField()

    class Meta:
        constraints = [
            models.CheckConstraint(condition=models.Q(starts_at__lt=models.F("ends_at")), name="a_period_has_length")
        ]


class Token(models.Model):
    """An API token. Only its digest is stored: the secret is random and long, so a slow hash would add nothing."""

    account = models.ForeignKey(Account, models.PROTECT, related_name="tokens")
    digest = models.CharField(max_length=64, unique=True)
    label = models.CharField(max_length=60, blank=True)
    created_at = models.DateTimeField()
    expires_at = models.DateTimeField()
    person = models.ForeignKey(Account, models.PROTECT, null=True, related_name="agent_tokens")
    """Set if this agent's token is tied to a person. Everything made with it is on their behalf."""
    job = models.CharField(max_length=100, blank=True, default="")
    """With a `person`, the one job that the token is for. Blank for every job that the person may start."""
    path = models.CharField(max_length=110, blank=True, default="")
    """If set, the token works only at this path and below it, such as "/mcp"."""
    client = models.CharField(max_length=64, blank=True, default="")
    """The digest of the id of the OAuth client that it was given to."""
    refresh_by = models.DateTimeField(null=True)
    """If set, the secret works only until this time. Refreshing replaces the secret, until `expires_at`."""
    refresh_family = models.CharField(max_length=64, blank=True, default="", db_index=True)
    """The digest of the part that all of its refresh tokens share, by which a spent one is recognised."""
    refresh_digest = models.CharField(max_length=64, blank=True, default="")


class Authorization(models.Model):
    """A program's request for a token that acts for a person, and that person's answer. It lasts some minutes."""

    digest = models.CharField(primary_key=True, max_length=64)
    """The digest of the code that the program exchanges for the token."""
    client = models.CharField(max_length=64)
    label = models.CharField(max_length=60, blank=True)
    job = models.CharField(max_length=100, blank=True)
    path = models.CharField(max_length=110, blank=True)
    expires_at = models.DateTimeField(db_index=True)

    person = models.ForeignKey(Account, models.CASCADE, null=True, related_name="authorizations")
    """None until someone answers."""
    agent = models.ForeignKey(Account, models.CASCADE, null=True, related_name="+", db_index=False)
    """The account that the token will be of. None if the person refused."""
    is_spent = models.BooleanField(default=False)
    token = models.ForeignKey(Token, models.SET_NULL, null=True, related_name="+")

    # In the device flow.
    user_code = models.CharField(max_length=8, blank=True)
    address = models.CharField(max_length=64, blank=True)
    """The network address that asked."""

    # In the authorization code flow.
    redirect_uri = models.TextField(blank=True)
    code_challenge = models.CharField(max_length=128, blank=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["user_code"], condition=~models.Q(user_code=""), name="a_code_is_one_login")
        ]


class Passkey(models.Model):
    """A WebAuthn credential that an account can sign in with."""

    account = models.ForeignKey(Account, models.PROTECT, related_name="passkeys")
    credential = models.CharField(max_length=1_400, unique=True)
    public_key = models.BinaryField()
    sign_count = models.PositiveBigIntegerField()
    label = models.CharField(max_length=60, blank=True)
    created_at = models.DateTimeField()


class SignInReport(models.Model):
    """What the single sign-on provider sent at one person's latest sign-in, whether or not it let them in."""

    subject = models.CharField(primary_key=True, max_length=255)
    account = models.OneToOneField(Account, models.PROTECT, null=True, related_name="+")
    at = models.DateTimeField()
    name = models.TextField()
    groups_json = models.TextField()
    claims = models.TextField()
    """The names of the claims, without their values."""
    has_auth_time = models.BooleanField()
    problem = models.TextField(blank=True)

    @property
    def groups(self) -> list[tuple[str, bool]]:
        """Each group that arrived, and whether narrows.toml mapped it then."""
        return [(name, is_mapped) for name, is_mapped in codec.loads(self.groups_json)]


class Lockout(models.Model):
    """Recent guesses at one name's password or code, whether or not any account has that name."""

    name = models.CharField(primary_key=True, max_length=64)
    """A digest of the name, because people sometimes type their password in its place."""
    guesses = models.PositiveIntegerField(default=0)
    until = models.DateTimeField(db_index=True)
    """When the guesses are forgotten."""


class Install(models.Model):
    """The settings of this install that live in the database. There is at most one row."""

    self_approval = models.BooleanField(default=False)
    setup_digest = models.CharField(max_length=64, blank=True)
