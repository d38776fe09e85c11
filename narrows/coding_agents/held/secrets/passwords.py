"""Finds the passwords among a simple command's words, by the option, the variable or the URL that gives them."""

import re
from collections.abc import Iterator, Sequence

from narrows.secret_masking import detection
from narrows.shell.words import names, program_name

Span = tuple[int, int]

_MYSQL = names("mysql mysqladmin mysqlimport mysqldump mysqlsh mariadb mariadb-admin mariadb-dump")
# The options that take a password as the next word, or joined to their letter.
_OPTIONS = {
    **dict.fromkeys(names("redis-cli valkey-cli keydb-cli"), "-a --pass"),
    **dict.fromkeys(
        names("mongo mongosh mongorestore mongoimport mongodump cqlsh cypher-shell mycli"), "-p --password"
    ),
    **dict.fromkeys(names("twine poetry maturin"), "-p --password --token"),
    **dict.fromkeys(names("clickhouse clickhouse-client etcdctl helm kubectl oc argocd"), "--password --token"),
    **dict.fromkeys(names("npm pnpm yarn bun cargo gem"), "--token --otp"),
    **dict.fromkeys(names("vercel fly flyctl doctl"), "-t --token --access-token"),
    **dict.fromkeys(names("nuget dotnet"), "-k --api-key -ApiKey"),
    **dict.fromkeys(names("vsce ovsx"), "-p --pat"),
    **dict.fromkeys(names("docker podman"), ""),
    "aws": "--password --master-user-password --secret-string",
    "az": "--password --admin-password",
    "gcloud": "--password --root-password",
    "hatch": "-a --auth",
    "influx": "-password --password -t --token",
    "pdm": "-P --password",
    "sqlcmd": "-P",
    "uv": "--token",
}
_AS_USER_AND_PASSWORD = {"curl": ("-u", "--user"), "etcdctl": ("--user",)}
_PASSWORD_NAME = re.compile(r"(?i).*(password|passwd|passphrase|_pwd|sshpass|rediscli_auth)")
_SETTING = re.compile(r"(?:^|(?<=[,;&?=]))([\w.-]+)=(?=(.+?)(?:[,;&][\w. -]+=|\Z))", re.DOTALL)
# Digits and then a path or a query are a port, and a dotted name and then a query is the host.
_URL_PASSWORD = re.compile(
    r"://[\w.+%~@-]*?:(?!\d*[/?#])((?:(?!@[\w-]+\.[\w.:-]+[?#]|\?\w+=)[^\s/])+|[^\s@]+)@",
)


def among(words: Sequence[str]) -> Iterator[tuple[int, Span]]:
    """Yield the place of each word that has a password, and where in the word the password is.

    A client's name is looked for in every word, so that `sudo` or `docker exec` before it makes no difference.
    """
    program, valued = "", list[str]()
    for place, word in enumerate(words):
        before = words[place - 1] if place else ""
        follows_sshpass = place > 0 and "sshpass" in map(program_name, words[max(0, place - 2) : place])
        expected = ["-p"] if follows_sshpass else valued
        is_joined = word[:2] in expected or (program in _MYSQL and word.startswith("-p"))
        is_value = before in expected and not word.startswith("--")
        if is_value and not (follows_sshpass and program_name(before) == "sshpass"):
            yield place, (0, len(word))
        elif word.partition("=")[0] in expected and "=" in word:
            yield place, (word.index("=") + 1, len(word))
        elif is_joined and word not in expected:
            yield place, (2, len(word))
        elif before in _AS_USER_AND_PASSWORD.get(program, ()) and ":" in word:
            yield place, (word.index(":") + 1, len(word))
        elif program == "sqlplus" and (login := re.match(r"\w+/(.+?)(@[^@]*)?\Z", word)):
            yield place, login.span(1)
        elif (word == "login" and program) or (program, word) == ("uv", "publish"):
            valued = [*valued, "-p", "--password"]
        elif _is_client(program_name(word)) and (program_name(word) != program):
            program = program_name(word)
            valued = _OPTIONS.get(program, "").split()
        else:
            yield from ((place, match.span(1)) for match in _URL_PASSWORD.finditer(word))


def in_settings(word: str) -> Iterator[Span]:
    """Yield where the secret values are in a word such as `PGPASSWORD=…` or `--set=db.password=…,replicas=2`."""
    for match in _SETTING.finditer(word):
        name, value = match.groups()
        if _PASSWORD_NAME.fullmatch(name) or detection.is_secret(name, value):
            yield match.span(2)


def _is_client(program: str) -> bool:
    return program in _OPTIONS or program in _MYSQL or program in ("curl", "sqlplus", "psql")
