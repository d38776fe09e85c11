"""Finds the environment variables that decide what a held command acts on, and which of their values can be shown."""

import os
import re

from narrows.coding_agents.held.context import selectors
from narrows.coding_agents.held.context.commands import NOT_KNOWN, Part
from narrows.shell import options
from narrows.shell.words import UNKNOWN, names, program_name

NOT_SHOWN = "set, and not shown"

_EXPANDED = re.compile(r"\$\{?[#!]?([A-Za-z]\w*)")
_SET_BY_THE_SHELL = names("HOME PWD OLDPWD SHLVL")
# Only a value whose name says that it is a place is shown, since any other may be a secret.
_PLACE = re.compile(
    r"(?i)(.*_|PG|KUBE|SQLCMD)?(profile|region|zone|location|project|account|subscription|tenant|host|hostaddr|port"
    r"|server|database|db|service|user|username|config|context|namespace|cluster|workspace|stack|env|environment"
    r"|stage|bucket|repo|repository|registry|branch|tag|app|dir|file|module)(_id|_name)?"
)
_URL = re.compile(r"([\w+]+://)(?:.*@)?([\w.-]+(?::\d+)?)(/[\w.-]*)?(?:[/?].*)?", re.DOTALL)
_PASS_IT_ON = names("env time timeout nice nohup command exec eval xargs stdbuf sh bash dash git python python3 npx")
# The options that a program prefers to a variable with this ending.
_OVERRIDES = {
    "PROFILE": "--profile",
    "REGION": "--region",
    "PROJECT": "--project",
    "HOST": "-h --host",
    "PORT": "-p -P --port",
    "DATABASE": "-d --dbname",
    "USER": "-U --username",
    "NAMESPACE": "-n --namespace",
    "KUBECONTEXT": "--kube-context",
    "KUBECONFIG": "--kubeconfig",
}


def value(part: Part, name: str) -> str:
    """Return what a selector variable is when the part runs: empty if it is not set, or UNKNOWN."""
    state = part.command.state
    is_given = bool(re.search(rf"(?<![\w$]){name}=", part.command.text))
    if not (is_given or _is_inherited(part)):
        return UNKNOWN
    return state.value(name) if name in state.exported and name in state.variables else ""


def shown(command: str, held: list[Part]) -> dict[str, str]:
    """Return the held programs' selector variables, and those that the command expands, without any secret."""
    found: dict[str, list[str]] = {}
    for part in held:
        for name in sorted(part.command.state.exported):
            if selectors.selects(name, part.program) and not _is_overridden(name, part):
                found.setdefault(name, []).append(_shown(name, value(part, name)))
    for name in sorted(_expanded(command) & os.environ.keys() - found.keys()):
        may_be_set_anew = re.search(rf"(?<![\w${{]){name}\b", command) or not all(map(_is_inherited, held))
        found[name] = [_shown(name, UNKNOWN if may_be_set_anew else os.environ[name])]
    return {name: ", ".join(dict.fromkeys(values)) for name, values in found.items() if any(values)}


def exact(command: str, held: list[Part]) -> dict[str, str]:
    """Return the hook's own values of the same variables, for the digest."""
    programs, expanded = {part.program for part in held} or {""}, _expanded(command)
    return {
        name: os.environ[name]
        for name in sorted(os.environ)
        if name in expanded or any(selectors.selects(name, program) for program in programs)
    }


def _expanded(command: str) -> set[str]:
    return set(_EXPANDED.findall(command)) - _SET_BY_THE_SHELL


def _is_inherited(part: Part) -> bool:
    """Return whether the part gets the shell's variables, and nothing unseen may have changed them."""
    for words in part.command.started_by:
        program = program_name(words[0])
        clears = program in ("env", "exec") and options.is_option("".join(words[1:2]))
        reads_profile = program.endswith("sh") and options.parse(words[1:], "-o", stops=True).has("-l -i --login")
        if program not in _PASS_IT_ON or clears or reads_profile or "-" in words[1:2]:
            return False
    return not any(each.program in ("source", ".") or each.command.unreadable for each in part.earlier)


def _is_overridden(name: str, part: Part) -> bool:
    given = " ".join(listed for ending, listed in _OVERRIDES.items() if name.endswith(ending))
    if not given:
        return False
    parsed = options.parse(part.command.arguments, f"{given} -c -f -e -l -o")
    # These clients also take a database, or a whole address, as an operand.
    names_database = name in ("PGHOST", "PGPORT", "PGUSER", "PGDATABASE") and any(
        "://" in word or re.match(r"(host|dbname|service)=", word) for word in part.command.arguments
    )
    return parsed.has(given) or names_database or (name == "PGDATABASE" and bool(parsed.operands))


def _shown(name: str, text: str) -> str:
    if UNKNOWN in text:
        return NOT_KNOWN
    url = _URL.fullmatch(text)
    # With an `@` after a `/` or a `?`, there is no telling the host from the end of a password.
    if url and not re.search(r"[/?].*@", text.partition("://")[2], re.DOTALL):
        # A database's path is its name. A web address's may be a secret, as a webhook's is.
        return url[1] + url[2] + ("" if url[1].startswith("http") else url[3] or "")
    is_plain = not url and _PLACE.fullmatch(name) and re.fullmatch(r"[\w./:@~+, -]{1,300}", text)
    return text if is_plain or not text else NOT_SHOWN
