"""A developer's machine with a project and its remote, and the Narrows server that its hook asks."""

import json
import subprocess
import sys
from itertools import count
from uuid import uuid4

from tests.support.install import Install
from tests.support.programs import until

PUSH = "git push origin main"
SDK = [sys.executable, "-P", "-m", "narrows.cli"]


class Gate:
    """A server with the app `agents`, and a person who decides."""

    def __init__(self, folder):
        self.install = Install(folder)
        self.url = self.install.url
        self.person = self.install.account("operator", "operator", "owner")
        self.token = self.install.narrows("app", "add", "agents").stdout.strip()
        self.start()

    def start(self):
        self.process = self.install.serve(None, "--allow-writes")

    def requests(self, machine, **filters):
        """Return the requests from this machine, oldest first."""
        found = self.person.items("requests", limit=500, **filters)
        own = [each for each in found if each["arguments"]["directory"].startswith(f"{machine.folder}/")]
        return sorted(own, key=lambda each: each["created_at"])

    def pending(self, machine):
        return until(lambda: self.requests(machine, state="pending"), "a request")[-1]

    def call(self, request):
        [found] = self.person.items("calls", run=request["run"])
        return found

    def has_stored(self, text):
        files = (path for path in (self.install.folder / "home").iterdir() if path.is_file())
        return any(text.encode() in path.read_bytes() for path in files)

    def approve(self, request):
        if request["kind"] == "destructive":
            self.install.approve_in_person(request)
        else:
            self.person.vote(request)


class Machine:
    """An empty home, and a project whose `main` is one commit ahead of a bare repository."""

    def __init__(self, folder, **env):
        self.folder, self.home, self.project = folder, folder / "home", folder / "project"
        self.remote = folder / "remote.git"
        self.env = {"HOME": str(self.home), "PATH": "/usr/bin:/bin", **env}
        self._commits, self._processes = count(), []
        self.home.mkdir()
        self.project.mkdir()

    def with_repository(self):
        (self.home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")
        self.git("init", "--initial-branch=main")
        self.git("init", "--bare", "--initial-branch=main", self.remote)
        self.git("remote", "add", "origin", self.remote)
        self.first_commit = self.commit()
        self.git("push", "origin", "main")
        self.commit()
        return self

    def git(self, *arguments):
        done = subprocess.run(["git", *arguments], cwd=self.project, env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def commit(self):
        (self.project / "notes.txt").write_text(f"{next(self._commits)}\n")
        self.git("add", "notes.txt")
        self.git("commit", "--message=Change the notes")
        return self.git("rev-parse", "HEAD")

    @property
    def has_pushed(self):
        return self.git("-C", self.remote, "rev-parse", "main") != self.first_commit

    def narrows(self, *arguments, program=SDK, stdin="", **env):
        options = {"cwd": self.project, "env": self.env | env, "capture_output": True, "text": True, "timeout": 120}
        return subprocess.run([*program, *arguments], input=stdin, **options)

    def hook(self, client, payload, *, wait=0, **env):
        """Run the hook to its end. Unless `wait` is given, it does not wait for a decision."""
        text = payload if isinstance(payload, str) else json.dumps(payload)
        return self.narrows("hook", "run", client, stdin=text, NARROWS_HOOK_WAIT_SECONDS=str(wait), **env)

    def start_hook(self, client, payload, command=None):
        """Start a hook that waits for the decision."""
        path = self.folder / f"payload-{len(self._processes)}.json"
        path.write_text(json.dumps(payload))
        with path.open() as stdin:
            options = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            command = command or [*SDK, "hook", "run", client]
            self._processes.append(subprocess.Popen(command, cwd=self.project, env=self.env, **options))
        return self._processes[-1]

    def before(self, client, command=PUSH, *, tool=None, given=None, **fields):
        """Return the payload that the client sends before a shell command, or before another tool."""
        event, shell = {"gemini": ("BeforeTool", "run_shell_command"), "cursor": ("preToolUse", "Shell")}.get(
            client, ("PreToolUse", "Bash")
        )
        return {
            "session_id": "session",
            "cwd": str(self.project),
            "hook_event_name": event,
            "tool_name": tool or shell,
            "tool_input": given or {"command": command},
            **({} if client == "gemini" else {"tool_use_id": uuid4().hex}),
            **fields,
        }

    def close(self):
        for process in self._processes:
            with process:
                process.kill()
