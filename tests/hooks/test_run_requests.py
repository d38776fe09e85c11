"""What a held call's request shows, and which changes make it another request."""

import pytest

from narrows.coding_agents.clients import CLIENTS
from narrows.coding_agents.held import commands, masking, request
from narrows.hook_rules.judge import Hold
from tests.hooks.machines import PUSH

SECRET = "Zq8vK2mX9pL4wR7t"


@pytest.fixture
def machine(lone_machine, monkeypatch):
    monkeypatch.setenv("HOME", str(lone_machine.home))
    monkeypatch.delenv("KUBECONFIG", raising=False)
    return lone_machine.with_repository()


def asked(machine, command=PUSH, part=None, client="claude", **payload):
    part = part or command
    call = CLIENTS[client].call(machine.before(client, command, **payload))
    return request.describe(CLIENTS[client], call, [Hold("rule", "Why.", part, part.split()[0], False)], "token")


@pytest.mark.parametrize(
    "url",
    [f"https://me:{SECRET}@git.example/acme/shop.git", "git@git.example:acme/shop.git", "ssh://git.example/acme/shop"],
)
def test_a_request_shows_the_command_and_where_it_would_run_without_the_remotes_password(machine, url):
    machine.git("remote", "set-url", "origin", url)
    head = machine.git("rev-parse", "HEAD")

    ask = asked(machine, f"make test && {PUSH}", PUSH)

    assert ask.target == "git/git.example/acme/shop/main"
    shown = {
        "command": f"make test && {PUSH}",
        "held_parts": [PUSH],
        "directory": str(machine.project),
        "repository": "git.example/acme/shop",
        "branch": "main",
        "commit": head,
        "context": {"refs/heads/main": head},
    }
    assert shown.items() <= ask.arguments.items()
    assert SECRET not in ask.model_dump_json()


@pytest.mark.parametrize(
    ("command", "part", "branch"),
    [
        ("cd ../other && git push", "git push", "elsewhere"),
        ("git -C ../other push", None, "elsewhere"),
        ("bash -lc 'cd \"../other\"; git push'", "git push", "elsewhere"),
        ("(cd ../other && git status); git push", "git push", "main"),
        ('cd "$OTHER" && git push', "git push", ""),
    ],
)
def test_a_request_shows_the_repository_in_which_the_held_part_runs(machine, command, part, branch):
    machine.git("init", "--initial-branch=elsewhere", machine.folder / "other")

    assert asked(machine, command, part).arguments["branch"] == branch


def test_a_retry_of_a_push_is_the_same_call_whatever_else_the_agent_has_done(machine):
    first = asked(machine, given={"command": PUSH, "description": "Push", "timeout": 1})
    (machine.project / "notes.txt").write_text("more work")
    machine.git("branch", "unrelated")

    again = asked(machine, given={"command": PUSH, "description": "Try again"})

    assert (again.arguments, again.target, again.reason) == (first.arguments, first.target, "Try again")


def writing(path, text="changed"):
    def write(machine):
        (machine.project / path).parent.mkdir(exist_ok=True)
        (machine.project / path).write_text(text)

    return write


@pytest.mark.parametrize(
    ("command", "change"),
    [
        (PUSH, lambda machine: machine.commit()),
        (PUSH, lambda machine: machine.git("remote", "set-url", "--push", "origin", "/srv/other.git")),
        ("git push", lambda machine: machine.git("config", "remote.origin.push", "+HEAD:release")),
        ("git push origin +topic:main", lambda machine: machine.git("branch", "--force", "topic", "HEAD~")),
        ("git push --tags", lambda machine: machine.git("tag", "v1")),
        (f"git commit -am more && {PUSH}", writing("notes.txt")),
        ("terraform apply", writing("new.tf")),
        ("terraform apply", writing(".terraform/environment")),
        ("psql < ../change.sql", writing("../change.sql")),
        ("kubectl apply --filename=../web.yaml", writing("../web.yaml")),
        ("kubectl delete pod web", writing("../home/.kube/config", "current-context: production\n")),
    ],
)
def test_a_command_is_another_call_once_it_would_do_something_else(machine, command, change):
    machine.git("branch", "topic")
    (machine.project / ".gitignore").write_text(".terraform\n")
    part = command.rpartition("&& ")[2]
    before = asked(machine, command, part).arguments
    assert asked(machine, command, part).arguments == before

    change(machine)

    assert asked(machine, command, part).arguments != before


def test_an_edit_shows_its_diff_and_is_another_call_once_its_file_has_changed(machine):
    path = machine.project / "settings.json"
    path.write_text("on\nkeep\non\n" + "far\n" * 9)
    edit = {"tool": "Edit", "given": {"file_path": "settings.json", "old_string": "on", "new_string": "off"}}
    before = asked(machine, **edit).arguments
    assert before["paths"] == [str(path)]
    assert "\n-on\n+off\n keep\n on\n" in before["diff"]

    path.write_text(path.read_text() + "added\n")

    assert asked(machine, **edit).arguments["state"] != before["state"]


@pytest.mark.parametrize(
    "command",
    [
        "git push https://me:{}@git.example/shop main",
        "git push https://{}@git.example/shop main",
        "PGPASSWORD={} psql",
        "psql postgres://app:{}@db/shop",
        "helm upgrade web . --set=db.password={}",
        "helm upgrade web . --set db.password={}",
        "npm publish --token '{}'",
        "curl -X DELETE -H 'Authorization: Bearer {}' https://api.example",
        "echo ghp_{} | gh auth login",
    ],
)
def test_a_secret_in_a_command_is_masked_and_another_secret_makes_another_call(machine, command):
    ask, other = asked(machine, command.format(SECRET)), asked(machine, command.format(SECRET[::-1]))

    assert SECRET not in ask.model_dump_json()
    assert "[secret]" in ask.arguments["command"]
    assert ask.arguments["command"] == other.arguments["command"]
    assert ask.arguments["state"] != other.arguments["state"]


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("git push https://me:$(rm${IFS}-rf${IFS}~)@git.example/shop", "$(rm${IFS}-rf${IFS}~)"),
        (f"TOKEN={SECRET};terraform destroy", ";terraform destroy"),
        ("TOKEN=production-database kubectl delete ns production-database", "delete ns production-database"),
        ("git push https://other.example#:x@git.example/shop", "other.example#:x"),
        ("psql --no-password production_database", "production_database"),
        ("echo token: ./deploy-everything.sh", "./deploy-everything.sh"),
    ],
)
def test_a_mask_hides_nothing_that_would_run(command, shown):
    assert shown in masking.masked_text(command)


def test_only_a_lone_ampersand_starts_background_work():
    assert commands.starts_background_work("nohup terraform apply > log 2>&1 &")
    assert not commands.starts_background_work("git commit -m 'a & b' && git push &> log; echo $((1 & 2))")
