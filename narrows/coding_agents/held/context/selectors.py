"""Which environment variables choose the account, cluster or database that a program acts on."""

import re

from narrows.shell.words import names

KUBERNETES_PROGRAMS = names("kubectl k oc helm helmfile flux")
TERRAFORM_PROGRAMS = names("terraform tf tofu terragrunt")

_AWS = r"AWS_\w+"
_GOOGLE = r"(CLOUDSDK|GOOGLE|GCLOUD|GCP)_\w+|BOTO_CONFIG"
_AZURE = r"(AZURE|ARM)_\w+"
_KUBERNETES = r"KUBECONFIG|(KUBE|KUBECTL|HELM|HELMFILE|FLUX|ARGOCD|KOPS)_\w+"
_INFRASTRUCTURE = r"(TF|TG|TOFU|TERRAGRUNT|PULUMI|ANSIBLE|CDK|VAULT)_\w+"
_POSTGRES = r"PG[A-Z]+"
_MYSQL = r"(MYSQL|MARIADB)_\w+"
_DATABASES = (
    r"(\w+_)?DATABASE_UR[LI]|(DB|REDIS|REDISCLI|MONGO|MONGODB|CLICKHOUSE|INFLUX|ETCDCTL|COCKROACH|SNOWSQL|NEO4J|CQLSH)_\w+"
    r"|SQLCMD\w+|ORACLE_SID|TWO_TASK|DJANGO_SETTINGS_MODULE|(RAILS|NODE|APP)_ENV"
)
_PACKAGES = (
    r"(TWINE|UV_PUBLISH|POETRY_PYPI|POETRY_REPOSITORIES|HATCH_INDEX|CARGO_REGISTRY|CARGO_REGISTRIES|GEM_HOST)_\w+"
)
_NPM = r"(?i:npm_config_(registry|userconfig|tag))|NPM_TOKEN|NODE_AUTH_TOKEN"
_DOCKER = r"DOCKER_(HOST|CONTEXT|CONFIG)|CONTAINER_HOST"
_HOSTING = r"(HEROKU|FLY|VERCEL|NETLIFY|CLOUDFLARE|DIGITALOCEAN|RAILWAY|SUPABASE|FIREBASE)_\w+"
_REPOSITORY_HOSTS = r"(GH|GITHUB|GITLAB)_(HOST|REPO|TOKEN|ENTERPRISE_TOKEN)"
_GIT = r"GIT_(DIR|WORK_TREE|NAMESPACE|SSH|SSH_COMMAND|CONFIG_\w+)"
_NARROWS = r"NARROWS_(URL|TOKEN|HOME|DATABASE_URL)"

_CLOUDS = f"{_AWS}|{_GOOGLE}|{_AZURE}"
_ANY = "|".join(
    (_CLOUDS, _KUBERNETES, _INFRASTRUCTURE, _POSTGRES, _MYSQL, _DATABASES, _PACKAGES, _NPM, _DOCKER, _HOSTING)
)
_OWN = {
    **dict.fromkeys(names("rm rmdir mv cp ln tee sed touch chmod chown dd echo cat printf sqlite3"), "(?!)"),
    **dict.fromkeys(KUBERNETES_PROGRAMS, f"{_KUBERNETES}|{_CLOUDS}"),
    **dict.fromkeys(names("gcloud gsutil bq"), _GOOGLE),
    **dict.fromkeys(names("psql pgcli pg_restore dropdb dropuser createdb createuser"), _POSTGRES),
    **dict.fromkeys(names("mysql mycli mysqlsh mysqladmin mysqlimport mariadb mariadb-admin"), _MYSQL),
    **dict.fromkeys(names("gh glab"), _REPOSITORY_HOSTS),
    **dict.fromkeys(names("twine cargo gem"), _PACKAGES),
    "aws": _AWS,
    "az": _AZURE,
    "git": _GIT,
    "narrows": _NARROWS,
}


def is_selector(name: str) -> bool:
    """Return whether any program is known to read the variable. git's are left to git, which the hook itself runs."""
    return bool(re.fullmatch(f"{_ANY}|{_REPOSITORY_HOSTS}|{_NARROWS}", name))


def selects(name: str, program: str) -> bool:
    """Return whether the variable may choose what the program acts on. One such as `make` may use any."""
    return bool(re.fullmatch(_OWN.get(program, _ANY), name))
