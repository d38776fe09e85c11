"""How to run the real Claude Code, Codex and Gemini CLI headless, against a scripted model and nothing else."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.programs import ROOT

MODULES = ROOT / "tests/node/node_modules"


def _program(pattern):
    found = sorted(MODULES.glob(pattern))
    if not (found and shutil.which("node")):
        pytest.skip("The coding agents are not installed. Install Node 20, and run: cd tests/node && npm ci")
    return found[0]


def _search_path(*programs):
    return ":".join([*(str(Path(program).parent) for program in (*programs, shutil.which("node"))), "/usr/bin:/bin"])


class Claude:
    name = "claude"

    def prepare(self, home, model_url):
        """Write the client's own settings, and return its command and environment."""
        program = _program("@anthropic-ai/claude-code-*/claude")
        env = {
            "PATH": _search_path(),
            "ANTHROPIC_BASE_URL": model_url,
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }
        return [program, "-p", "go", "--permission-mode", "default", "--allowedTools", "Bash,Write,Edit"], env

    def shell(self, command, **more):
        return "Bash", {"command": command, **more}

    def write(self, path, content):
        return "Write", {"file_path": str(path), "content": content}


class Codex:
    name = "codex"

    def prepare(self, home, model_url):
        program = _program("@openai/codex-*/vendor/*/*/codex")
        (home / ".codex").mkdir(exist_ok=True)
        (home / ".codex/config.toml").write_text(
            '# Only the scripted model.\nmodel = "gpt-5.5"\nmodel_provider = "scripted"\n'
            "check_for_update_on_startup = false\n"
            f'[model_providers.scripted]\nname = "scripted"\nbase_url = "{model_url}/v1"\nwire_api = "responses"\n'
            "[analytics]\nenabled = false\n[features]\nplugins = false\napps = false\n"
        )
        return [program, "exec", "-s", "danger-full-access", "go"], {"PATH": _search_path(program)}

    def shell(self, command, **more):
        return "exec_command", {"cmd": command, **more}

    def write(self, path, content):
        added = "".join(f"+{line}\n" for line in content.splitlines())
        return "apply_patch", f"*** Begin Patch\n*** Add File: {path}\n{added}*** End Patch\n"


class Gemini:
    name = "gemini"

    def prepare(self, home, model_url):
        program = _program("@google/gemini-cli/bundle/gemini.js")
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "tools": {"useRipgrep": False},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        }
        (home / ".gemini").mkdir(exist_ok=True)
        (home / ".gemini/settings.json").write_text("// Only the scripted model.\n" + json.dumps(settings, indent=2))
        env = {
            "PATH": _search_path(),
            "GOOGLE_GEMINI_BASE_URL": model_url,
            "GEMINI_API_KEY": "dummy",
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
        }
        return [shutil.which("node"), program, "-m", "gemini-2.5-flash", "--approval-mode", "yolo", "-p", "go"], env

    def shell(self, command, **more):
        return "run_shell_command", {"command": command, **more}

    def write(self, path, content):
        return "write_file", {"file_path": str(path), "content": content}


CLIENTS = [Claude(), Codex(), Gemini()]
