"""What a held call's request shows, and which changes make it another request."""

import os
import socket

import pytest

from narrows.coding_agents.clients import CLIENTS
from narrows.coding_agents.held import request
from narrows.coding_agents.held.context import file_digests, push_destinations, selectors
from narrows.coding_agents.held.secrets import command_masking
from narrows.hook_rules.defaults import RULES
from narrows.hook_rules.judge import Action, Hold, holds
from tests.hooks.machines import PUSH

SECRET = "Zq8vK2mX9pL4wR7t"


@pytest.fixture
def machine(lone_machine, monkeypatch):
    monkeypatch.setenv("HOME", str(lone_machine.home))
    for name in list(filter(selectors.is_selector, os.environ)):
        monkeypatch.delenv(name)
    return lone_machine.with_repository()


def asked(machine, command=PUSH, client="claude", **payload):
    """Return the request for the call, as if a rule held the whole of any that no default holds."""
    call = CLIENTS[client].call(machine.before(client, command, **payload))
    found = holds(RULES, Action(call.kind, call.directory, machine.project, machine.home, call.command, call.paths))
    found = found or [Hold("rule", "Why.", command, command.split()[0], False)]
    return request.describe(CLIENTS[client], call, found, "token", RULES["main_branches"])


def context(machine, command):
    return asked(machine, command).arguments["context"]


@pytest.mark.parametrize(
    "url",
    [f"https://me:{SECRET}@git.example/acme/shop.git", "git@git.example:acme/shop.git", "ssh://git.example/acme/shop"],
)
def test_a_request_shows_the_command_and_where_it_would_run_without_the_remotes_password(machine, url):
    machine.git("remote", "set-url", "origin", url)
    head = machine.git("rev-parse", "HEAD")

    ask = asked(machine, f"make test && {PUSH}")

    assert ask.target == "git/git.example/acme/shop/main"
    assert list(ask.arguments) == ["command", "held_because", "context", "directory", "rules", "state"]
    assert (ask.arguments["command"], ask.arguments["directory"]) == (f"make test && {PUSH}", str(machine.project))
    assert ask.arguments["context"] == {
        "held_parts": [PUSH],
        "pushes_to": ["git.example/acme/shop: main"],
        "repository": "git.example/acme/shop",
        "branch": "main",
        "commit": head,
        "machine": socket.gethostname(),
        "client": "claude",
    }
    assert SECRET not in ask.model_dump_json()


@pytest.mark.parametrize(
    ("command", "branch"),
    [
        ("cd ../other && git push -f", "elsewhere"),
        ("git -C ../other push -f", "elsewhere"),
        ("bash -lc 'cd \"../other\"; git push -f'", "elsewhere"),
        ("(cd ../other && git status); git push -f", "main"),
        ('cd "$OTHER" && git push -f', None),
    ],
)
def test_a_request_shows_the_repository_in_which_the_held_part_runs(machine, command, branch):
    machine.git("init", "--initial-branch=elsewhere", machine.folder / "other")

    assert context(machine, command).get("branch") == branch


def test_a_push_is_targeted_by_where_it_goes(machine):
    machine.git("remote", "set-url", "origin", "git@git.example:shop.git")
    machine.git("remote", "add", "fork", "https://fork.example/shop")
    machine.git("switch", "--create", "feat")
    machine.git("config", "branch.feat.pushRemote", "fork")
    targets = {
        "git push origin HEAD:main": "git.example/shop/main",
        "git push origin feat main": "git.example/shop/main",
        "git push -f origin a b": "git.example/shop/*",
        "git push -f": "fork.example/shop/feat",
        "git switch main && git push": "git.example/shop/main",
        "git push https://other.example/x.git main": "other.example/x/main",
        "git push --repo=https://other.example/x.git -f": "other.example/x/feat",
        'git push origin "$to"': "git.example/shop/not known",
        "git remote set-url origin /srv/x && git push origin main": "not known/main",
        "git -c remote.origin.pushurl=/srv/x push origin main": "not known/main",
        "ssh host git push origin main": "not known/main",
    }

    assert {command: asked(machine, command).target.removeprefix("git/") for command in targets} == targets


def test_a_push_gives_the_subjects_of_the_newest_commits_that_it_would_send(machine, monkeypatch):
    machine.git("commit", "--allow-empty", "--message=Add refunds")
    [evidence] = asked(machine).evidence
    assert "origin/main" in evidence.title
    assert [line.partition(" ")[2] for line in evidence.value] == ["Add refunds", "Change the notes"]

    monkeypatch.setattr(push_destinations, "_MOST_COMMITS", 1)
    assert asked(machine).evidence[0].value == [evidence.value[0], "… and earlier commits"]


def test_a_request_shows_the_cluster_or_workspace_that_the_command_chooses_or_that_it_is_not_known(machine):
    writing("../home/.kube/config", "current-context: dev\n")(machine)
    writing("prod.config", "current-context: prod\n")(machine)
    clusters = {
        "kubectl get ns && kubectl delete ns shop": "dev",
        "kubectl exec web -- run --context prod": "dev",
        "kubectl --context prod delete ns shop": "prod",
        "KUBECONFIG=prod.config kubectl delete ns shop": "prod",
        "export KUBECONFIG=prod.config; kubectl delete ns shop": "prod",
        "helm uninstall web --kubeconfig=prod.config": "prod",
        "HELM_KUBECONTEXT=prod helm uninstall web": "prod",
        "kubectl config use-context prod && kubectl delete ns shop": "prod",
        "kubectl config use-context prod; kubectl delete ns shop": "not known",
        "./switch.sh && kubectl delete ns shop": "not known",
        "source prod.env && kubectl delete ns shop": "not known",
        'kubectl --context "$to" delete ns shop': "not known",
        "kubectl --server https://prod.example delete ns shop": "not known",
        "sudo kubectl delete ns shop": "not known",
        "ssh host kubectl delete ns shop": "not known",
    }
    workspaces = {
        "terraform init && terraform destroy": "default",
        "TF_WORKSPACE=prod terraform destroy": "prod",
        "terraform workspace select prod && terraform destroy": "prod",
        "make prod && terraform destroy": "not known",
    }

    assert {command: context(machine, command)["kubernetes"] for command in clusters} == clusters
    assert {command: context(machine, command)["terraform"] for command in workspaces} == workspaces


@pytest.mark.parametrize(
    ("command", "name", "value", "shown"),
    [
        ("aws s3 rb s3://x --force", "AWS_PROFILE", "prod", "prod"),
        ("aws s3 rb s3://x --force", "AWS_SECRET_ACCESS_KEY", "hunter2", "set, and not shown"),
        ("AWS_PROFILE=dev aws s3 rb s3://x", "AWS_PROFILE", "prod", "dev"),
        ("aws --profile dev s3 rb s3://x", "AWS_PROFILE", "prod", None),
        ("aws-vault exec dev -- aws s3 rb s3://x", "AWS_PROFILE", "prod", "not known"),
        ("psql -c 'drop table a'", "PGHOST", "prod", "prod"),
        ("terraform apply", "TF_VAR_admin", "hunter2", "set, and not shown"),
        ("make deploy", "DATABASE_URL", "postgres://app:hunter2@a#b@db/shop?password=hunter2", "postgres://db/shop"),
        ("make deploy", "DATABASE_URL", "postgres://db/shop?password=a@hunter2", "set, and not shown"),
        ('aws s3 rb "s3://$BUCKET"', "BUCKET", "prod", "prod"),
        ('mysql -p"${P}"', "P", "hunter2", "set, and not shown"),
    ],
)
def test_a_command_is_another_call_in_another_environment(machine, monkeypatch, command, name, value, shown):
    monkeypatch.setenv(name, "another")
    before = asked(machine, command)
    monkeypatch.setenv(name, value)

    ask = asked(machine, command)

    assert ask.arguments["state"] != before.arguments["state"]
    assert ask.arguments["context"].get("environment", {}).get(name) == shown
    assert "hunter2" not in ask.model_dump_json()


def test_a_retry_is_the_same_call_although_a_log_or_another_programs_variable_has_changed(machine, monkeypatch):
    writing("server.log", "started")(machine)
    before = asked(machine, "aws s3 rb s3://x").arguments
    writing("server.log")(machine)
    monkeypatch.setenv("PGHOST", "prod")

    assert asked(machine, "aws s3 rb s3://x").arguments == before


def test_an_untracked_file_that_is_too_large_to_read_still_counts(machine, monkeypatch):
    monkeypatch.setattr(file_digests, "_MOST_BYTES_READ", 2)
    writing("site.tar", "one")(machine)
    before = asked(machine, "make deploy").arguments

    writing("site.tar")(machine)

    assert asked(machine, "make deploy").arguments != before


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
        ("terraform apply", writing("terraform.tfvars")),
        ("terraform -chdir=../home apply", writing("../home/prod.auto.tfvars")),
        ("make deploy", writing("untracked.txt")),
        ("terraform apply", writing(".terraform/environment")),
        ("psql < ../change.sql", writing("../change.sql")),
        ("kubectl apply --filename=../web.yaml", writing("../web.yaml")),
        ("kubectl delete pod web", writing("../home/.kube/config", "current-context: production\n")),
    ],
)
def test_a_command_is_another_call_once_it_would_do_something_else(machine, command, change):
    machine.git("branch", "topic")
    (machine.project / ".gitignore").write_text(".terraform\n*.tfvars\n")
    for name in ("terraform.tfvars", "untracked.txt"):
        writing(name, "as approved")(machine)
    before = asked(machine, command).arguments
    assert asked(machine, command).arguments == before

    change(machine)

    assert asked(machine, command).arguments != before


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
        ("mysql -p$(cat ~/secret) shop", "$(cat ~/secret)"),
        ('PGPASSWORD="a`rm -rf ~`" psql', "`rm -rf ~`"),
        ("PASSWORD='rm -rf ~'; eval $PASSWORD", "rm -rf ~"),
        ("PASSWORD='a --force'; git push origin $PASSWORD", "--force"),
        ("ssh host mysql -p'a;rm -rf ~'", "rm -rf ~"),
        ("bash -c \"mysql -p'a$(rm -rf ~)'\"", "$(rm -rf ~)"),
        ("python -c 'password=1;ship()'", "ship()"),
        ("python <<EOF\npassword=ship()\nEOF", "ship()"),
        ("mysql -p production", "production"),
        ("psql -p 5433 --password production", "-p 5433 --password production"),
        ("git push https://me:a@other.example#@git.example/shop", "other.example#"),
        ("git push https://other.example:443/a@git.example", "other.example:443/a"),
        ("echo token: ./deploy-everything.sh", "./deploy-everything.sh"),
    ],
)
def test_a_mask_hides_nothing_that_would_run(command, shown):
    assert shown in command_masking.masked(command)


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("mysql -uroot -pHunter2Hunter2 shop", "mysql -uroot -p[secret] shop"),
        ("sudo docker exec db mysql -p'a b;c' shop", "sudo docker exec db mysql -p'[secret]' shop"),
        ("PGPASSWORD=$'a\\tb#' psql", "PGPASSWORD=[secret] psql"),
        ("PGPASSWORD='a$(b`' psql", "PGPASSWORD='[secret]' psql"),
        ("redis-cli -a hunter flushall", "redis-cli -a [secret] flushall"),
        ("twine upload -u me -p 'Xk9$m' dist/*", "twine upload -u me -p '[secret]' dist/*"),
        ("PGPASSWORD='Xk9$mQ2#vLp8zz' psql", "PGPASSWORD='[secret]' psql"),
        ("PGPASSWORD='it'\\''s mine' psql", "PGPASSWORD=[secret] psql"),
        ("PGPASSWORD=\\#a\\&b psql", "PGPASSWORD=[secret] psql"),
        ('PGPASSWORD="Xk9$mQ2#vLp8zz" psql', 'PGPASSWORD="[secret]$mQ2[secret]" psql'),
        ("psql 'postgres://app:Xk9@mQ2#v$L@p8zz@db/shop'", "psql 'postgres://app:[secret]@db/shop'"),
        ('psql "postgres://app:a&b@$HOST/app"', 'psql "postgres://app:[secret]@$HOST/app"'),
        ("psql 'password=a#b host=prod'", "psql 'password=[secret] host=prod'"),
        ("helm upgrade a . --set db.password=a#b,replicas=0", "helm upgrade a . --set db.password=[secret],replicas=0"),
        ("ssh host \"mysql -p'a#b' shop\"", "ssh host \"mysql -p'[secret]' shop\""),
        ("sshpass -p hunter ssh -p 22 host ls", "sshpass -p [secret] ssh -p 22 host ls"),
        ("echo $(mysql -pone) `mysql -ptwo`", "echo $(mysql -p[secret]) `mysql -p[secret]`"),
        ("bash <<EOF\nmysql -phunter\nEOF", "bash <<EOF\nmysql -p[secret]\nEOF"),
        ("mysql -phunter -e 'not closed", "mysql -p[secret] -e 'not closed"),
    ],
)
def test_a_password_is_masked_whole_whatever_its_characters(command, shown):
    assert command_masking.masked(command) == shown


def test_a_password_is_in_no_part_of_the_request(machine):
    assert "Hunter2" not in asked(machine, "ls && mysql -pHunter2Hunter2").model_dump_json()
