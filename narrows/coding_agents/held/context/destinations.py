"""Works out the Kubernetes context or the Terraform workspace that a held command would act on."""

import os
import re
from pathlib import Path

from narrows.coding_agents.held.context import environment, file_digests
from narrows.coding_agents.held.context.commands import NOT_KNOWN, Part
from narrows.coding_agents.held.context.selectors import KUBERNETES_PROGRAMS, TERRAFORM_PROGRAMS
from narrows.shell import options, programs
from narrows.shell.exit_codes import Cover
from narrows.shell.words import UNKNOWN, is_literal, names

_KUBERNETES_VALUED = "--context --kube-context --kubeconfig -s -n -l -f -o -c -p -k"
_CHOOSE_A_SERVER = "-s --server --cluster --kube-apiserver"
_SWITCHING_VERBS = names("config ctx login project workspace env")
_TERRAFORM_FILES = ("*.tf", "*.tf.json", "*.tofu", "*.tofu.json", "*.tfvars", "*.tfvars.json", "*.hcl")
# The files in which a cloud's client keeps its current account.
_ACCOUNT_FILES = {
    "aws": (".aws/config",),
    "az": (".azure/azureProfile.json",),
    **dict.fromkeys(("gcloud", "gsutil", "bq"), (".config/gcloud/active_config", ".config/gcloud/configurations/*")),
}


def shown(held: list[Part]) -> dict[str, str]:
    """Return the contexts and the workspaces of the held parts."""
    kubernetes = [part for part in held if part.program in KUBERNETES_PROGRAMS]
    found = {
        # `kubectl config` changes a file, and no cluster.
        "kubernetes": [_context(part) for part in kubernetes if _kubernetes_options(part).operands[:1] != ["config"]],
        "terraform": [_workspace(part) for part in held if part.program in TERRAFORM_PROGRAMS],
    }
    return {
        kind: ", ".join(dict.fromkeys(value if value and is_literal(value) else NOT_KNOWN for value in values))
        for kind, values in found.items()
    }


def settings(part: Part) -> list[object]:
    """Return what the part's program reads from the disk without being told to, for the digest."""
    if part.program in KUBERNETES_PROGRAMS:
        # The rest of the file has tokens, which are renewed.
        text = _kubeconfig(part, part.command.state.value("KUBECONFIG").replace(UNKNOWN, ""))
        return re.findall(r"""(?:current-context|server|cluster|namespace)"?: *\S+""", text)
    if part.program in TERRAFORM_PROGRAMS and part.directory:
        data = part.directory / (part.command.state.value("TF_DATA_DIR").replace(UNKNOWN, "") or ".terraform")
        modules = re.findall(r'"Dir": *"([^"]+)"', _text(data / "modules/modules.json"))
        folders = {part.directory, *(part.directory / module for module in modules)}
        paths = [path for folder in folders for pattern in _TERRAFORM_FILES for path in folder.glob(pattern)]
        # The state file in the data folder has only the backend's settings.
        paths += [data / "environment", data / "terraform.tfstate"]
    else:
        paths = [path for pattern in _ACCOUNT_FILES.get(part.program, ()) for path in Path.home().glob(pattern)]
    return [(str(path), file_digests.of(path)) for path in sorted(paths)]


def _context(part: Part) -> str:
    parsed = _kubernetes_options(part)
    may_have_options = any(word.startswith(UNKNOWN) for word in parsed.operands)
    if may_have_options or parsed.has(_CHOOSE_A_SERVER):
        return UNKNOWN
    named = parsed.values("--context --kube-context")
    if named:
        return named[-1]
    # A helmfile may name a context for each release.
    if part.program == "helmfile" or (part.program == "helm" and environment.value(part, "HELM_KUBEAPISERVER")):
        return UNKNOWN
    if part.program == "helm" and environment.value(part, "HELM_KUBECONTEXT"):
        return environment.value(part, "HELM_KUBECONTEXT")
    paths = _kubeconfig_paths(part)
    if UNKNOWN in paths or part.directory is None:
        return UNKNOWN
    switch = _last_switch(part, KUBERNETES_PROGRAMS)
    if switch:
        words = _kubernetes_options(switch).operands
        is_plain = words[:2] == ["config", "use-context"] and _kubeconfig_paths(switch) == paths
        return words[-1] if is_plain and _has_succeeded(switch) else UNKNOWN
    current = re.search(r"""(?m)^[ "]*current-context"?: *["']?([^\s"',]+)""", _kubeconfig(part, paths))
    return current[1] if current else UNKNOWN


def _workspace(part: Part) -> str:
    named, data = environment.value(part, "TF_WORKSPACE"), environment.value(part, "TF_DATA_DIR")
    if named:
        return named
    if UNKNOWN in data or part.directory is None or part.program == "terragrunt":
        return UNKNOWN
    switch = _last_switch(part, TERRAFORM_PROGRAMS)
    if switch:
        words = options.parse(switch.command.arguments).operands
        is_plain = words[:2] in (["workspace", "select"], ["workspace", "new"]) and len(words) == 3
        return words[2] if is_plain and switch.directory == part.directory and _has_succeeded(switch) else UNKNOWN
    return _text(part.directory / (data or ".terraform") / "environment").strip() or "default"


def _last_switch(part: Part, family: frozenset[str]) -> Part | None:
    """Return the last earlier part that is not known to leave the current context or workspace as it is."""
    for each in reversed(part.earlier):
        verbs = options.parse(each.command.arguments, _KUBERNETES_VALUED).operands
        is_harmless = each.program in family and _SWITCHING_VERBS.isdisjoint(verbs)
        is_harmless = is_harmless or each.program in programs.READ_ONLY or not each.command.words
        if not is_harmless or each.command.unreadable or set(each.command.writes) - {"/dev/null"}:
            return each
    return None


def _has_succeeded(switch: Part) -> bool:
    """Return whether what comes after the part runs only if it succeeded."""
    return switch.cover == Cover.NOTHING


def _kubernetes_options(part: Part) -> options.Parsed:
    arguments = part.command.arguments
    return options.parse(arguments[: arguments.index("--")] if "--" in arguments else arguments, _KUBERNETES_VALUED)


def _kubeconfig_paths(part: Part) -> str:
    return "".join(_kubernetes_options(part).values("--kubeconfig")[-1:]) or environment.value(part, "KUBECONFIG")


def _kubeconfig(part: Part, paths: str) -> str:
    """Return the text of the file that the part names, or else of these files, or else of the one at home."""
    named = "".join(_kubernetes_options(part).values("--kubeconfig")[-1:])
    paths = named or paths or f"{part.command.state.value('HOME')}/.kube/config"
    return "\n".join(_text((part.directory or Path("/")) / path) for path in paths.split(os.pathsep))


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8", errors="replace")
    except (OSError, ValueError):
        return ""
