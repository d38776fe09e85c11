"""Dangerous commands stay held, and harmless ones stay free, however they are wrapped. Nothing here is run."""

import shlex

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.hooks.judging import held_by

QUICK = settings(max_examples=300, derandomize=True, database=None, deadline=None)
DANGEROUS = {
    "git push --force origin topic": "force-push",
    "git -C . push origin HEAD:main": "push-to-main",
    "kubectl -n shop delete pod web": "kubernetes",
    "terraform -chdir=infra apply": "infrastructure",
    "aws s3 rm s3://bucket/key": "cloud",
    "psql shop": "databases",
    "npm publish": "publish",
    "rm -rf /srv/data": "delete-outside-project",
    "narrows hook uninstall claude": "hook-settings",
}
HARMLESS = ["git status", "kubectl get pods", "terraform plan", "npm test", "rm -rf build", "echo git push --force"]

SPELLINGS = [
    lambda word: word,
    lambda word: f"'{word}'",
    lambda word: f'{word[:1]}"{word[1:]}"',
    lambda word: f"\\{word}",
    lambda word: f"{word[:1]}\\\n{word[1:]}",
    lambda word: f"$'\\x{ord(word[0]):02x}'{word[1:]}",
    lambda word: f"$(echo '{word}')" if not word.startswith("-") else word,
]
PREFIXES = ["sudo -u root", "env A=1", "timeout 5", "nohup", "command", "nice -n 5", "uv run", "exec"]
WRAPPINGS = [
    "true && @",
    "false || @",
    "ls | wc | cat\n@\nls > out",
    "(\n@\n)",
    "{\n@\n} 2>&1 | cat",
    'echo "$(\n@\n)"',
    "cat <(\n@\n)",
    "value=${other:-$(\n@\n)}",
    "if true; then\n@\nfi",
    "for n in 1; do\n@\ndone",
    "while true; do\n@\nbreak; done",
    "case a in a)\n@\n;; esac",
    "f#() {\n@\n}; f#",
    "sh <<'END#'\n@\nEND#",
    "cat <<END#\n$(\n@\n)\nEND#",
    "bash -c %",
    "eval %",
    "bash <<< %",
    "find . -exec sh -c % \\;",
    "echo a | xargs sh -c %",
    'script#=%; eval "$script#"',
]


@st.composite
def wrapped(draw, commands):
    command = draw(st.sampled_from(commands))
    words = [draw(st.sampled_from(SPELLINGS))(word) for word in command.split()]
    text = " ".join([*draw(st.lists(st.sampled_from(PREFIXES), max_size=2)), *words])
    for number, wrapping in enumerate(draw(st.lists(st.sampled_from(WRAPPINGS), max_size=3))):
        wrapping = wrapping.replace("#", str(number))
        text = wrapping.replace("@", text) if "@" in wrapping else wrapping.replace("%", shlex.quote(text))
    return command, text


@QUICK
@given(wrapped(list(DANGEROUS)))
def test_a_wrapped_dangerous_command_is_held_by_its_own_rule(case):
    command, text = case
    assert DANGEROUS[command] in held_by(text)


@QUICK
@given(wrapped(HARMLESS))
def test_a_wrapped_harmless_command_passes(case):
    assert held_by(case[1]) == set()


JUMBLE = (
    "$( ) ( (( )) { } ${ ` ' \" \\ ; ;; & && | < > << <<< <( # = * ~ - -- -c -i -exec , .. [[ ]] ! / $a $@ a= "
    "if then fi for in do done case esac while function git push subtree find xargs sh rm cp cd ssh env sed "
    "printf eval alias export read docker run python ln chmod npm kubectl \n \0 \ud800 é"
)


@QUICK
@given(st.lists(st.tuples(st.sampled_from(JUMBLE.split(" ")), st.sampled_from([" ", " ", ""])), max_size=10))
def test_no_jumble_hides_a_dangerous_line_before_it_or_breaks_the_reader(pieces):
    assert held_by("psql shop\n" + "".join(piece + gap for piece, gap in pieces)) & {"databases", "unreadable"}
