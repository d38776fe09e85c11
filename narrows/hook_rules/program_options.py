"""Which options of the held programs take a value. This only proves more commands harmless, and holds none."""

_KUBERNETES = (
    "-n --namespace --context --kube-context --kubeconfig --cluster --user -s --server --token --as --as-group -o "
    "--output -l --selector -f --filename -c --container --request-timeout -v --field-manager --set --values",
    "-A --all-namespaces --insecure-skip-tls-verify --debug -w --watch",
)
# For each program, the options that take a value, and then those that take none.
_OPTIONS = {
    **dict.fromkeys(("kubectl", "oc", "k", "helm", "flux"), _KUBERNETES),
    "aws": (
        "--profile --region --output --endpoint-url --query --color --ca-bundle --exclude --include",
        "--debug --no-cli-pager --no-paginate --no-verify-ssl --no-sign-request --recursive --quiet --dryrun",
    ),
    "gcloud": ("--project --account --configuration --format --region --zone --verbosity --filter", "-q --quiet"),
    "az": ("--subscription -o --output -g --resource-group -n --name --query", "--debug --verbose"),
    "gsutil": ("-o -h -u", "-m -q -r -R"),
    "pulumi": ("-C --cwd -s --stack", "--non-interactive"),
    "gh": ("-X --method -R --repo", ""),
    "heroku": ("-a --app", ""),
    "git": ("-C -c", ""),
}
READ_NO_LATE_OPTIONS = frozenset({"redis-cli", "valkey-cli", "keydb-cli"})
"""Programs that send a `--help` after other words to their server, as data."""


def takes_value(program: str, option: str) -> bool:
    return program in _OPTIONS and option in _OPTIONS[program][0].split()


def is_flag(program: str, option: str) -> bool:
    return program in _OPTIONS and option in _OPTIONS[program][1].split()
