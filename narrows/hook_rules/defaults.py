"""The rules of an app whose owners have changed nothing. `rulebook.Rule` explains the fields."""

from typing import Any

# `python -m` makes a package's name the program's.
_NARROWS = "narrows|narrows_server"
_SETTINGS = {
    "name": "hook-settings",
    "title": "Changes to the hook's own settings, or to Narrows",
    "reason": "It changes Narrows or the hook's own settings, or starts an agent without them.",
    "is_destructive": True,
    "allows_exceptions": False,
    "verbs": [
        f"{_NARROWS} *",
        # Any Django project has a manage.py, so only the verbs that are Narrows' own are held there.
        "manage.py login|self-approval|freeze|unfreeze|rekey",
        "manage.py app|token|user add|revoke|grant|withdraw|enable|disable|password|invite|link|unlock|email",
        "manage.py requests|rules approve|deny|request-changes|revoke|propose|confirm|reject",
        "manage.py runs|continuation start|again|cancel|export|import",
        "manage.py audit erase|retention|rotate-key",
        "manage.py hook install|uninstall|run",
        "pip|pip3|pipx uninstall narrows*",
        "uv tool|pip uninstall narrows*",
        "claude config set|add|remove|rm",
        "claude --bare|--settings|--setting-sources",
        "codex features disable",
        "codex --disable",
        "gemini hooks disable*",
    ],
    "unless": [
        f"{_NARROWS} check|showmigrations|sqlmigrate",
        f"{_NARROWS} app|token|user|requests|runs|rules list|show|follow|history|preview",
        f"{_NARROWS} audit key|verify",
        f"{_NARROWS} hook check",
        f"{_NARROWS} mcp pin --check",
    ],
    "paths": [
        "**/.claude/settings.json",
        "**/.claude/settings.local.json",
        "**/.codex/hooks.json",
        "**/.codex/config.toml",
        "**/.gemini/settings.json",
        "**/.cursor/hooks.json",
        "~/.gemini/trustedFolders.json",
        "~/.config/narrows/**",
        "$XDG_CONFIG_HOME/narrows/**",
        "~/.narrows/**",
        "$NARROWS_HOME/**",
        "$CLAUDE_CONFIG_DIR/settings.json",
        "$CODEX_HOME/hooks.json",
        "$CODEX_HOME/config.toml",
        *(f"/etc/{client}/**" for client in ("claude-code", "codex", "gemini-cli", "cursor")),
        *(f"/Library/Application Support/{client}/**" for client in ("ClaudeCode", "GeminiCli", "Cursor")),
    ],
}

_FORCE_PUSH = {
    "name": "force-push",
    "title": "Pushes that rewrite or delete a branch",
    "reason": "It may rewrite or delete a branch on the remote.",
    "is_destructive": True,
    "check": "rewrites_history",
}

_PUSH_TO_MAIN = {
    "name": "push-to-main",
    "title": "Pushes and merges that reach a main branch",
    "reason": "It may change a main branch on the remote.",
    "check": "reaches_main",
    "verbs": ["gh pr merge", "gh repo sync", "glab mr merge|accept"],
}

_REPOSITORY_HOST = {
    "name": "repository-host",
    "title": "Changes to a repository's settings, secrets and workflows",
    "reason": "It changes a repository on its host.",
    "verbs": [
        "gh|glab repo delete|archive|rename|edit|transfer",
        "gh|glab secret|variable set|delete|remove",
        "gh workflow run|enable|disable",
        "gh|glab api -X|--method|-f|-F|--field|--raw-field|--input",
    ],
    "unless": ["gh api -X=GET|--method=GET"],
}

_KUBERNETES = {
    "name": "kubernetes",
    "title": "kubectl and helm commands that change a cluster",
    "reason": "It may change a Kubernetes cluster.",
    "verbs": ["kubectl|k|oc|helm|helmfile|flux|argocd|eksctl|kops"],
    "unless": [
        "kubectl|k|oc get|describe|logs|top|explain|diff|wait|events|version|cluster-info|api-resources|api-versions",
        "kubectl|k|oc kustomize|port-forward|completion|options|help|whoami|status",
        "kubectl|k|oc config view|current-context|get-*",
        "kubectl|k|oc auth can-i|whoami",
        "kubectl|k|oc rollout status|history",
        "kubectl|k|oc apply|create|delete|patch|replace|run|scale|expose|set --dry-run=client|--dry-run=server",
        "helm|helmfile list|ls|status|get|history|hist|show|inspect|search|template|lint|diff|version|env|help",
        "helm repo|dependency|dep|package|pull|create|verify|completion",
        "helm plugin list",
        "helm install|upgrade|uninstall|rollback --dry-run|--dry-run=client|--dry-run=server",
        "flux|eksctl|kops get|version|check|logs|diff|validate",
        "argocd version",
        "argocd * list|get|diff|history|logs",
    ],
}

_TERRAFORM = "terraform|tf|tofu|terragrunt"
_INFRASTRUCTURE = {
    "name": "infrastructure",
    "title": "terraform, pulumi and similar commands that change infrastructure",
    "reason": "It may change infrastructure, or its recorded state.",
    "commands": [f"{_TERRAFORM} init -migrate-state|-force-copy"],
    "verbs": [
        f"{_TERRAFORM}|pulumi|ansible|ansible-playbook",
        "cdk|cdktf|sam|serverless|sls|sst deploy|destroy|remove|delete|bootstrap|sync|rollback",
    ],
    "unless": [
        f"{_TERRAFORM} init|plan|validate|fmt|show|output|graph|providers|version|get|console|modules|hclfmt|help",
        f"{_TERRAFORM} state list|show|pull",
        f"{_TERRAFORM} workspace list|show|select",
        "terraform -v",
        "terragrunt run-all init|plan|validate|output",
        "pulumi preview|version|whoami|about|logs|help",
        "pulumi stack|config|plugin ls|get|output|history|export|select",
        "ansible|ansible-playbook --check|--syntax-check|--list-hosts|--list-tasks",
    ],
}

_READS = "list|list-*|ls|describe|describe-*|show|show-*|get|get-*|read|tail|logs|status|info|version|help"
_CLOUD = {
    "name": "cloud",
    "title": "aws, gcloud, az and other cloud commands that change things",
    "reason": "It may change something in a cloud account.",
    # Their verbs come at any depth, so `gcloud compute instances delete list` would otherwise pass for a list.
    "commands": [
        "gcloud|az|doctl delete|create|update|set|add|add-*|remove|remove-*|start|stop|restart|reset|resize|rm|ssh",
        "gcloud|az|doctl patch|deallocate|destroy|purge|restore|import|enable|disable|scale|upgrade|execute|invoke",
        "gcloud run|functions|app deploy",
    ],
    "verbs": [
        "aws|gcloud|gsutil|bq|az|doctl|heroku|fly|flyctl|vercel|s3cmd",
        "netlify|firebase|wrangler|railway|supabase deploy|publish|delete|up|down|rollback|*:delete|*:set|*:disable",
        "make|just|task|pnpm|yarn deploy|deploy[-:_]*",
        "npm|pnpm|yarn|bun run deploy|deploy[-:_]*",
        "wrangler * deploy|delete|put|execute",
        "supabase db|functions push|deploy",
        "rclone sync|delete|deletefile|purge|move|moveto|copy|copyto",
    ],
    "unless": [
        f"aws * {_READS}|head-*|batch-get-*|lookup-*|search-*|filter-*|validate-*|query|scan|wait|presign",
        "aws help",
        "aws sso login",
        "aws s3 cp|sync s3://* !s3://*",
        "aws s3 --dryrun",
        f"gcloud|az|doctl ** {_READS}",
        "gcloud storage cat|du",
        "gsutil|s3cmd ls|cat|du|stat|version|help",
        "gsutil cp gs://* !gs://*",
        "bq ls|show|head|version|help",
        "heroku logs|ps|apps|releases|status|version|help|*:info",
        "fly|flyctl status|logs|releases|version|help",
        "fly|flyctl|vercel * list|ls|show|status",
        "vercel ls|list|logs|inspect|whoami|dev|build|pull|help",
    ],
}

_DATABASES = {
    "name": "databases",
    "title": "Database clients",
    "reason": "It runs a database client, which can change data.",
    "verbs": [
        "psql|pgcli|pg_restore|dropdb|dropuser|createdb|createuser|mysql|mycli|mysqlsh|mysqladmin|mysqlimport",
        "mariadb|mariadb-admin|sqlite3|sqlite|litecli|duckdb|sqlcmd|sqlplus|usql|snowsql|cqlsh|cypher-shell",
        "mongo|mongosh|mongorestore|mongoimport|redis-cli|valkey-cli|keydb-cli|clickhouse-client|influx|etcdctl",
        "clickhouse client",
        "cockroach sql",
        "manage.py|django-admin|django dbshell|flush",
        "rails|rake db|dbconsole|db:drop|db:reset",
        "prisma db execute",
        "prisma migrate reset",
    ],
}

_PUBLISH = {
    "name": "publish",
    "title": "Publishing packages, images and releases",
    "reason": "It publishes or withdraws a package, an image or a release.",
    "is_destructive": True,
    "commands": [
        "mvn|mvnw deploy|*:deploy|release:perform",
        "gradle|gradlew publish|*:publish|publishAll*|publishPlugins|publishTo[!M]*|publishToMavenCentral",
    ],
    "verbs": [
        "npm pu|pub|publ|publi|publis",
        "npm|pnpm|yarn|bun publish|unpublish|deprecate",
        "npm|pnpm dist-tag|dist-tags|owner|access add|set|rm|remove|grant|revoke",
        "npm|pnpm|yarn|bun run|npm publish|release",
        "make|just|task publish",
        "lerna|changeset|vsce|ovsx|jsr|deno|uv|poetry|pdm|hatch|flit|rye|maturin publish",
        "semantic-release|release-it|np|goreleaser",
        "twine|setup.py|maturin upload",
        "setup.py * upload",
        "setup.py * * upload",
        "cargo publish|yank|release",
        "cargo workspaces publish",
        "skopeo copy|sync|delete",
        "gem push|yank",
        "rake release",
        "nuget push|delete",
        "dotnet nuget push|delete",
        "dart|flutter pub publish",
        "mix hex.publish",
        "pod trunk push",
        "docker|podman|nerdctl|buildah|docker-compose|oras|crane push",
        "docker|podman image|manifest|compose push",
        "docker build|buildx --push",
        "gh|glab release create|upload|edit|delete|delete-asset",
    ],
    "unless": [
        "npm|pnpm|bun|cargo|poetry|uv|deno|jsr publish --dry-run",
        "semantic-release|release-it --dry-run",
        "goreleaser --snapshot",
        "goreleaser check|build|init|healthcheck",
    ],
}

_DELETE_OUTSIDE = {
    "name": "delete-outside-project",
    "title": "Deleting outside the project",
    "reason": "It deletes files outside the project.",
    "is_destructive": True,
    "check": "deletes_outside",
    "verbs": ["mkfs|mkfs.*|wipefs|blkdiscard", "docker|podman volume|system rm|prune", "crontab -r"],
}

_WRITE_OUTSIDE = {
    "name": "write-outside-project",
    "title": "Shell commands that overwrite files outside the project",
    "reason": "It changes files outside the project.",
    "check": "writes_outside",
}

_UNREADABLE = {
    "name": "unreadable",
    "title": "Commands that cannot be read",
    "reason": "There is no telling what it would run, as with eval of a variable or a download piped to a shell.",
    "check": "unreadable",
}

RULES: dict[str, Any] = {
    "format": 1,
    "main_branches": ["main", "master", "trunk", "develop", "production", "prod", "release", "release/*"],
    "holds": [
        _FORCE_PUSH,
        _PUSH_TO_MAIN,
        _REPOSITORY_HOST,
        _KUBERNETES,
        _INFRASTRUCTURE,
        _CLOUD,
        _DATABASES,
        _PUBLISH,
        _DELETE_OUTSIDE,
        _WRITE_OUTSIDE,
        _SETTINGS,
        _UNREADABLE,
    ],
    "exceptions": {"commands": [], "paths": [], "tools": []},
}
