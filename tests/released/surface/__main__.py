import json
import os
import sys

import django

from tests.released.surface import PINNED, breaks, current

os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
django.setup()
now = current()
if broken := list(breaks(json.loads(PINNED.read_text()), now)):
    sys.exit("\n".join(broken))
lines = (f"{json.dumps(name)}: {json.dumps(now[name])}" for name in sorted(now))
PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
