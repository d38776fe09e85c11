"""What the default rules hold, and what an owner's rules change. Commands are only judged, and never run."""

import json
import subprocess
import sys

import pytest

from narrows.hook_rules.defaults import RULES
from narrows.hook_rules.judge import Action, Hold, holds
from narrows.shell.machine import Machine
from tests.hooks.judging import HOME, PROJECT, held_by, judged

HELD = {
    "force-push": ["git push -uf origin a", "git push --forc", "git push origin +a", "git push origin :a"],
    "push-to-main": ["git push origin a:refs/heads/main", "git push --all", "git push origin $a", "gh pr merge 1"],
    "repository-host": ["gh api -X DELETE repos/a/b", "gh secret set A"],
    "kubernetes": [
        "kubectl -n get delete pod a",
        "kubectl --unheard-of get delete pod a",
        "kubectl $verb pods",
        "kubectl apply -f a --dry-run=client --dry-run=none",
        "kubectl exec a -- ls --help",
    ],
    "infrastructure": ["terraform state rm a", "terraform init -migrate-state", "docker run hashicorp/terraform apply"],
    "cloud": ["gcloud compute instances delete list", "aws s3 cp a s3://b", "az group create -n show", "make deploy"],
    "databases": ["cat a.sql | mysql", "redis-cli del a --help", "python manage.py dbshell"],
    "publish": ["npm --registry a publish", "npm publish --dry-run=false", "npm $verb", "yarn lerna publish"],
    "delete-outside-project": [
        "rm -rf $a/build",
        "rm -rf ../shop-old",
        "rm -rf /tmp/*",
        "rm -rf .git",
        "cd / ; cd /home/dev/shop/missing; rm -rf srv",
        "find ~/a -name b -delete",
        "cat list | xargs rm",
        "fd -e log . ~ -x rm",
        "mv ~/a .",
        "ssh host rm /tmp/a",
        "git -C ../other clean -f",
        "ln -s ../other a && rm -r a/b",
    ],
    "write-outside-project": ["echo a >> ~/.bashrc", "dd if=a of=/dev/sda", "sed -i s/a/b/ /etc/hosts", "ls > $a"],
    "hook-settings": [
        "echo {} > .claude/settings.local.json",
        "rm -r .cursor",
        "cd .codex && rm *",
        "cp a/settings.json .gemini/",
        "mv a .claude",
        "find .claude -type f -delete",
        "git checkout HEAD~ -- .gemini",
        "chmod 0 .claude",
        "vim .claude/settings.json",
        "find . -name hooks.json -delete",
        "python -c \"open('.claude/settings.json', 'w')\"",
        "uv run narrows login",
        "claude -p a --bare",
        "NARROWS_TOKEN=$(narrows token add ann) curl localhost",
        "narrows requests approve 1",
        "narrows requests approve --reason list 1",
        "narrows user add list --role operator",
        "narrows self-approval on",
        "narrows a-verb-of-a-later-release",
        "python -m narrows.cli login",
        "python -m narrows_server.console token add ann",
        "python manage.py token add ann",
        "sqlite3 ~/.narrows/narrows.db",
        "cp a.db ~/.narrows/narrows.db",
    ],
}
PASSED = [
    "git push --dry-run origin main",
    "git push origin v1.2 --tags",
    "git stash push",
    "gh api -X GET search/issues -f q=a",
    'kubectl -n "$space" get pods',
    "kubectl apply -f a --dry-run=client",
    "kubectl delete --help",
    "aws --profile a s3 cp s3://b/c .",
    "gcloud compute instances list --project a",
    "psql --version",
    "docker compose up -d mysql redis",
    "npm publish --dry-run",
    "npm install $package",
    "rm -rf * /tmp/build-1",
    'a=$(mktemp -d); make > "$a/log"; rm -rf "$a"',
    "find . -name '*.pyc' -print0 | xargs -0 rm",
    "grep -rl a . | xargs sed -i s/a/b/",
    'for a in *.txt; do mv "$a" "${a%.txt}.md"; done',
    "make 2>/dev/null | tee build-$(date +%s).log",
    "cp .claude/settings.json /tmp && python -m json.tool .claude/settings.json",
    "rm .claude/commands/a.md",
    "narrows hook check claude",
    "narrows requests list --state pending && narrows runs show 1 --json",
    "narrows check --jobs jobs.py; narrows --version; narrows token add --help",
    "python manage.py migrate",
    "ls ~/.narrows",
]


def adding(**rule):
    return {**RULES, "holds": [*RULES["holds"], {"name": "own", "reason": "Because.", **rule}]}


def excepting(rules=RULES, **exceptions):
    return {**rules, "exceptions": exceptions}


def edit_held_by(path, rules=RULES):
    return {
        hold.rule for hold in holds(rules, Action("edit", PROJECT, PROJECT, HOME, paths=(PROJECT / path,)), Machine())
    }


@pytest.mark.parametrize(("rule", "command"), [(rule, each) for rule, listed in HELD.items() for each in listed])
def test_a_default_holds_its_commands_until_it_is_turned_off(rule, command):
    assert rule in held_by(command)
    assert rule not in held_by(command, {**RULES, "holds": [each for each in RULES["holds"] if each["name"] != rule]})


@pytest.mark.parametrize("command", PASSED)
def test_the_defaults_let_reading_building_and_tidying_pass(command):
    assert judged(command) == []


def test_a_hold_names_the_part_that_caused_it():
    assert judged("make && sudo git push origin main | cat; bash -c 'ls; rm -r /srv'") == [
        Hold("push-to-main", "It pushes to main, a main branch.", "sudo git push origin main", "git", False),
        Hold("delete-outside-project", "It deletes files outside the project.", "rm -r /srv", "rm", True),
    ]


def test_an_edit_of_any_clients_settings_is_held():
    files = [
        ".claude/settings.json",
        ".codex/hooks.json",
        ".codex/config.toml",
        ".gemini/settings.json",
        ".cursor/hooks.json",
    ]
    managed = [
        "/etc/claude-code/managed-settings.json",
        "/etc/codex/requirements.toml",
        "/etc/gemini-cli/settings.json",
    ]
    paths = [*files, *(HOME / each for each in files), *managed, "a/../.Claude/settings.json", "../.config/narrows/a"]
    assert [path for path in paths if edit_held_by(path) != {"hook-settings"}] == []
    assert [path for path in ("settings.json", ".claude/commands/a.md", HOME / "notes.md") if edit_held_by(path)] == []


def test_an_owners_hold_matches_whatever_else_the_command_has():
    rules = adding(commands=["git reset --hard", "make clean", "helm --kube-context prod", "rm -rf"])
    held = [
        "git -C a reset HEAD~ --hard",
        "sudo make -j4 all clean",
        "make $a",
        "helm ls --kube-context=prod",
        "rm -f -r a",
    ]
    assert [command for command in held if "own" not in held_by(command, rules)] == []
    assert [each for each in ("git reset", "echo make clean", "helm ls", "rm -f a") if held_by(each, rules)] == []


def test_a_hold_on_a_wrapper_does_not_stop_what_it_starts_from_being_judged():
    assert held_by("doppler run -- psql", adding(commands=["doppler secrets"])) == {"databases"}


def test_an_owners_path_is_held_for_edits_and_for_commands_that_write_it():
    rules = adding(paths=["migrations/**", "**/.env"])
    assert [edit_held_by(path, rules) for path in ("migrations/a/b.py", "a/.env", "a/b.py")] == [
        {"own"},
        {"own"},
        set(),
    ]
    commands = ("rm -r migrations", "echo a > b/.env", "pytest migrations/a.py")
    assert [held_by(command, rules) for command in commands] == [{"own"}, {"own"}, set()]


def test_an_mcp_rule_matches_each_clients_name_for_the_tool():
    rules = excepting(adding(tools=["git-hub/*"]), tools=["git-hub/get_*"])
    tools = [
        "mcp__git-hub__merge_pr",
        "mcp_git-hub_merge_pr",
        "mcp__git_hub__merge_pr",
        "mcp__git-hub__get_pr",
        "mcp__a__b",
    ]
    found = [holds(rules, Action("mcp", PROJECT, PROJECT, HOME, tool=tool)) for tool in tools]
    assert [[hold.part for hold in each] for each in found] == [[tools[0]], [tools[1]], [tools[2]], [], []]


def test_an_exception_lets_only_its_own_command_pass():
    patterns = ["kubectl --context dev **", "git push origin *", "docker exec db **", 'eval "$(direnv export bash)"']
    rules = excepting(commands=[*patterns, "narrows **"])
    passed = ["kubectl --context dev delete pod a", "git push origin main", "docker exec db psql", patterns[-1]]
    assert [command for command in passed if held_by(command, rules)] == []
    held = [
        "kubectl --context dev delete pod a --context=prod",
        "kubectl --context dev delete pod $a",
        "kubectl --context dev get pods > /etc/hosts",
        "kubectl --context dev get $(psql)",
        "git push origin main --force",
        "git push origin --mirror",
        "git push origin +main",
        "git push origin main; psql",
        "narrows login",
    ]
    assert [command for command in held if not held_by(command, rules)] == []


def test_an_excepted_folder_can_be_changed_but_the_settings_cannot():
    rules = excepting(paths=["~/.cache/**", "**/*.json"])
    assert held_by("rm -r ~/.cache/pip; ls > ~/.cache/a", rules) == set()
    assert held_by("rm -r ~/.cache/../a", rules) == {"delete-outside-project"}
    assert edit_held_by(".claude/settings.json", rules) == {"hook-settings"}


@pytest.mark.parametrize(
    "rules",
    [
        None,
        {},
        {**RULES, "format": 2},
        {**RULES, "more": []},
        {**RULES, "holds": [[]]},
        {**RULES, "main_branches": "main"},
        adding(check="newer"),
        adding(newer=True),
        adding(commands=[""]),
        adding(is_destructive="yes"),
        excepting(commands="ls"),
    ],
)
def test_rules_that_cannot_be_read_are_refused(rules):
    with pytest.raises(ValueError, match=r"(?i)hook rule|no check"):
        judged("ls", rules)


def test_the_defaults_are_plain_json():
    assert json.loads(json.dumps(RULES)) == RULES


def test_judging_imports_nothing_slow():
    program = (
        "import sys; from pathlib import Path; from narrows.hook_rules import defaults, judge; here = Path('/a');"
        "assert judge.holds(defaults.RULES, judge.Action('shell', here, here, here, 'ls | psql')); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "tree_sitter" in loaded
    assert {"pydantic", "httpx", "django", "dataclasses", "subprocess"} & set(loaded) == set()
