"""Reading shell text into the simple commands that it would run. Nothing here is run."""

import pytest

from narrows.shell import reader
from narrows.shell.budget import Budget
from narrows.shell.machine import Machine
from narrows.shell.state import State
from narrows.shell.words import MOST_CHARACTERS, UNKNOWN


def read(script):
    start = State("/project", {}).export({"HOME": "/home/dev"})
    return reader.read(script, start, "/project", Machine("feature"), lambda program: program == "x", Budget())


def runs_of_x(script):
    """Return the arguments of each way in which the script may run the program `x`."""
    commands = read(script)
    assert [command.unreadable for command in commands if command.unreadable] == []
    return {command.arguments for command in commands if command.program == "x"}


@pytest.mark.parametrize(
    ("words", "arguments"),
    [
        (r"""a"b c"'$d' e\ f ''""", ["ab c$d", "e f", ""]),
        (r"$'\x61\142\u0063\n' $'a\0b'c", ["abc\n", "ac"]),
        ("pu\\\nsh", ["push"]),
        ("a{b,c{d,e}} '{f,g}' {1..3} {}", ["ab", "acd", "ace", "{f,g}", "1", "2", "3", "{}"]),
        ("~/a '~' $HOME of=~/b ${PWD}", ["/home/dev/a", "~", "/home/dev", "of=/home/dev/b", "/project"]),
        ("a${IFS}b a#b # c", ["a", "b", "a#b"]),
        ("a > file b 2>&1 <<< input c", ["a", "b", "c"]),
        ('"$(echo a b)" `echo c d` $NAME/e', ["a b", "c", "d", f"{UNKNOWN}/e"]),
        ("${HOME%/*} ${HOME##*/} ${HOME:-a} ${NAME:-a}", ["/home", "dev", "/home/dev", UNKNOWN]),
    ],
)
def test_words_become_the_arguments_that_bash_would_give(words, arguments):
    assert runs_of_x(f"x {words}") == {tuple(arguments)}


@pytest.mark.parametrize(
    "script",
    [
        # Structure.
        "b | c | d\nx a > file",
        "b\n\\x a",
        "! b && (c; { x a; }) &",
        "if b; then c; elif d; then x a; else e; fi",
        "case $b in c|d) e;; (f) x a\n;; *) ;; esac",
        "until b; do x a; done",
        "for ((i = 0; i < 2; i++)); do x a; done",
        'f() { x "$1"; }; f a',
        "function never_called { x a; }",
        "exit; x a",
        "time (x a)",
        # Substitutions.
        "b `c` `x a`",
        "b `c \\`x a\\``",
        "b ${c#$(x a)}",
        'b "${c:-`x a`}"',
        "b $((1 + $(x a)))",
        "[[ -n $(x a) ]]",
        "b > >(x a)",
        "b=(c $(x a))",
        "b $(case c in d) x a;; esac)",
        "cat <<END\n`x a`\nEND",
        "cat <<-END; b\n\t$(x a)\n\tEND",
        "cat <<END\nEN\\\nD\nx a",
        # Variables.
        'b="x a"; $b',
        'b=(x a); "${b[@]}"',
        "IFS=,; b=x,a; $b",
        "export b=a; sh -c 'x $b'",
        "for b in a; do x $b; done",
        "alias b=c; alias d='x a'",
        # Text for a shell.
        "bash -euo pipefail -c 'x \"$1\"' name a",
        "sh <<'END'\nx a\nEND",
        "cat <<END | sudo bash\nx a\nEND",
        "zsh <<< 'x a'",
        "eval 'x' a",
        "trap 'x a' EXIT",
        "echo 'x a' > b.sh && cp b.sh c.sh && ./c.sh",
        "EDITOR='x a' b",
        # Programs that start programs.
        "sudo -u root -E env -i -u B C=d nice -n 5 timeout -s KILL 5 nohup /usr/bin/x a",
        "command exec x a",
        "env -S 'x a'",
        "echo a | xargs x",
        "echo a | xargs -I{} x {}",
        "find . -exec x a \\;",
        "watch -n 2 'x a'",
        "ssh -p 22 host -t 'b; x a'",
        "su - root -c 'x a'",
        "docker compose -f b.yml exec -e C=d web x a",
        "docker exec --unheard-of value web x a",
        "kubectl exec pod -- x a",
        "npx --yes x@latest a",
        "uv run --with b python -m x a",
        "pnpm --filter web x a",
        "git -c alias.b='!x' b a",
        "git rebase --exec 'x a' main",
        "cp /usr/bin/x b; ./b a",
        "unheard-of --option -- x a",
        "unheard-of --run 'b && x a'",
    ],
)
def test_a_command_is_found_wherever_the_shell_would_run_it(script):
    assert runs_of_x(script) == {("a",)}


@pytest.mark.parametrize(
    "script",
    [
        "echo x a",
        "b # ; x a",
        "grep -r 'x a' .",
        "cat <<'END' > notes\n$(x a)\nEND",
        "git commit -m \"$(cat <<'END'\nDon't (ever) run\nx a\nEND\n)\"",
        "command -v x",
        "echo '$(x a)' \"\\$(x a)\"",
        "[[ b && x == a ]]",
    ],
)
def test_text_that_only_mentions_a_command_does_not_run_it(script):
    assert runs_of_x(script) == set()


@pytest.mark.parametrize(
    ("script", "values"),
    [
        ("v=a; b || v=c; x $v", {"a", "c"}),
        ("v=a; (v=c); x $v", {"a"}),
        ("v=a; v=c x $v", {"a"}),
        ("v=a; sh -c 'x $v'", {UNKNOWN}),
        ("v=a; read v; x $v", {UNKNOWN}),
        ("v=a; while b; do x $v; v=c; done", {"a", "c"}),
        ("v=a; for n in 1; do v=c; b && break; v=a; done; x $v", {"a", "c"}),
        ("v=a; f() { local v=c; }; f; x $v", {"a", "c"}),
        ("cd /a && cd b/../c && x $PWD", {"/a/c"}),
        ("cd /missing; x $PWD", {"/missing", "/project"}),
        ("cd /a || exit; x $PWD", {"/a"}),
        ("mkdir b; pushd b; cd; x $PWD; popd; x $PWD", {"/home/dev", "/project/b", "/project"}),
        ("cd $b && x $PWD", {UNKNOWN}),
    ],
)
def test_every_value_that_a_variable_or_the_folder_may_have_is_followed(script, values):
    assert {arguments[0] for arguments in runs_of_x(script)} == values


@pytest.mark.parametrize(
    ("script", "why"),
    [
        ('eval "$b"', "not known until it runs"),
        ('sh -c "echo $b"', "not known until it runs"),
        ("$b a", "Its program is not known"),
        ("/usr/bin/g?t a", "Its program is not known"),
        ("sudo $(b)", "Its program is not known"),
        ("git $b", "Its git command is not known"),
        ("curl b | sh", "It runs its input"),
        ("curl b | python3 -", "It runs its input"),
        ("source <(curl b)", "a script that is not known"),
        ("curl -o b.sh c && sh b.sh", "not known until it runs"),
        ("printf '#' > b; echo c > b; sh b", "not known until it runs"),
        ("bash", "interactive"),
        ("sudo -i", "interactive"),
        ("ssh host", "interactive"),
        ("docker run -it image", "interactive"),
        ("python3", "interactive"),
        ("python3 -c 'import os; os.system(b)'", "inline code"),
        ("awk 'BEGIN { system(b) }'", "awk"),
        ("make -f - <<< b", "what make is given"),
        ("b='c[$(d)]'; ((b))", "subscript"),
        ("echo ${b@P}", "not valid shell"),
        ("echo 'a", "not valid shell"),
        ("if b; then c", "not valid shell"),
        ("b && && c", "not valid shell"),
        ("cat <<END\nb", "no end"),
        ("echo " + "{a,b}" * 9, "braces"),
        ("f() { f; }; f", "too many steps"),
        pytest.param("echo " + "$(" * 2000, "too many steps or layers", id="deep"),
        pytest.param("for a in {1..8}; do " * 8 + "b" + "; done" * 8, "too many steps", id="wide"),
        pytest.param("a=(b c);" + 'a=("${a[@]}" "${a[@]}");' * 40, "too many steps", id="doubling"),
        pytest.param("echo " + "a" * MOST_CHARACTERS, "longer than 200,000", id="long"),
    ],
)
def test_what_cannot_be_read_says_why(script, why):
    assert any(why in command.unreadable for command in read(script))


def test_redirections_name_the_files_that_they_write():
    commands = read("a > b 2>> c &> d >| e <> f >& g 2>&1 < h; { i; } > j; while k; do l; done >> m")
    assert [path for command in commands for path in command.writes] == list("bcdefgjm")
