"""`script.py tables` makes the tables, and `script.py PAYMENT…` tries refunds."""

import json
import sys

import django
from django.core.management import call_command

django.setup()

from shop.credit_tables import Base, engine  # noqa: E402
from shop.writes import try_refund  # noqa: E402

if sys.argv[1] == "tables":
    call_command("migrate", run_syncdb=True)
    Base.metadata.create_all(engine)
else:
    print(json.dumps([try_refund(payment) for payment in sys.argv[1:]]))
