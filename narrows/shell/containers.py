"""Reads the commands that are run on another host or in a container."""

from narrows.shell import options
from narrows.shell.launch import Launch, elsewhere, shell
from narrows.shell.state import Command

DOCKERS = frozenset({"docker", "podman", "nerdctl", "docker-compose", "podman-compose"})
_SSH_VALUED = "-B -b -c -D -E -e -F -I -i -J -L -l -m -O -o -p -Q -R -S -W -w"
_GLOBAL_VALUED = "-H --host -c --context --config -l --log-level -f --file -p --project-name --profile --env-file"
_RUN_VALUED = (
    "-e --env --env-file -u --user -w --workdir -v --volume -p --publish --name --network --net --entrypoint --mount "
    "--platform -l --label -m --memory --cpus -h --hostname --add-host --restart --pull --gpus --index --cap-add"
)
_RUN_FLAGS = ("--rm", "--interactive", "--tty", "--detach", "--init", "--privileged", "--no-deps", "--build")
# The images whose entry point is a tool, and that tool.
_IMAGE_TOOLS = {"terraform": "terraform", "kubectl": "kubectl", "helm": "helm", "aws-cli": "aws", "git": "git"}


def ssh_launches(command: Command) -> list[Launch]:
    before = options.parse(command.arguments, _SSH_VALUED, stops=True)
    after = options.parse(before.operands[1:], _SSH_VALUED, stops=True)
    parsed = options.Parsed(before.options + after.options, after.operands)
    remote = elsewhere(command.state)
    found = []
    for setting in parsed.values("-o"):
        name, _, value = setting.replace("=", " ", 1).partition(" ")
        if name.lower().endswith("command"):
            found.append(shell(remote, value))
    if parsed.operands:
        return [*found, shell(remote, " ".join(parsed.operands))]
    opens_no_shell = not before.operands or before.operands[0].startswith("git@") or parsed.has("-N -G -O -W")
    return found if opens_no_shell else [*found, Launch(remote, ["sh"])]


def docker_launches(command: Command) -> list[Launch]:
    words = options.parse(command.arguments, _GLOBAL_VALUED, stops=True).operands
    if words[:1] in (["compose"], ["container"]):
        words = options.parse(words[1:], _GLOBAL_VALUED, stops=True).operands
    remote = elsewhere(command.state)
    if words[:1] == ["attach"]:
        return [Launch(remote, ["sh"])]
    if words[:1] not in (["exec"], ["run"]):
        return []
    unlisted = [word for word in words if word.startswith("--") and "=" not in word and word not in _RUN_FLAGS]
    # An option that is not listed may take a value or none, so both are read.
    readings = [options.parse(words[1:], " ".join([_RUN_VALUED, *more]), stops=True) for more in ([], unlisted)]
    return [Launch(remote, _inner_command(words[0], parsed)) for parsed in readings]


def _inner_command(verb: str, parsed: options.Parsed) -> list[str]:
    image = "".join(parsed.operands[:1]).rpartition("/")[2].partition(":")[0]
    tool = [_IMAGE_TOOLS[image]] if verb == "run" and image in _IMAGE_TOOLS else []
    inner = [*(parsed.values("--entrypoint")[-1:] or tool), *parsed.operands[1:]]
    is_interactive = parsed.has("-i --interactive") and not parsed.has("-d --detach")
    return inner or (["sh"] if is_interactive else [])


def kubectl_launches(command: Command) -> list[Launch]:
    if "--" not in command.arguments:
        return []
    return [Launch(elsewhere(command.state), command.arguments[command.arguments.index("--") + 1 :])]
