"""A jobs file for worker processes. Its target is a file, so that effects are counted outside Narrows."""

import json
import os
from pathlib import Path
from typing import Annotated

from narrows import Lower, current_call, job, tool

LEDGER = Path(os.environ.get("LEDGER", "ledger.jsonl"))


@tool.read
def balance(account: str) -> int:
    """What has been paid to an account."""
    lines = LEDGER.read_text().splitlines() if LEDGER.exists() else []
    return sum(entry["cents"] for entry in map(json.loads, lines) if entry["account"] == account)


@tool.write(target="account/{account}")
def pay(account: str, cents: Annotated[int, Lower(to=1)]) -> dict:
    """Pay into an account."""
    entry = {"account": account, "cents": cents, "key": current_call().key}
    with LEDGER.open("a") as ledger:
        ledger.write(json.dumps(entry) + "\n")
    return entry


@job(tools=[balance, pay])
def payout(account: str, cents: int = 100) -> int:
    return pay(account=account, cents=cents - balance(account=account)).arguments["cents"]


@payout.done_when
def _(account: str) -> bool:
    return balance(account=account) > 0
