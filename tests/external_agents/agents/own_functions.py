"""An app whose functions an agent is given, and the calls that its scripted model makes of them."""

import asyncio
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from narrows import App, Lower
from narrows.adapters import PerCall

app = App("payroll")
NAME, BOOK = Path(sys.argv[0]).stem, Path(sys.argv[2]) / "book.txt"


@app.write(target="account/{account}", local=["db", "bank"])
def pay(db, bank, account: str, cents: Annotated[int, Lower(to=1)]) -> str:
    db.write(f"{bank} paid {cents}\n")
    return "paid"


@app.write(target="account/{account}", local=["db"])
async def transfer(db, account: str, cents: int) -> str:
    await asyncio.sleep(0)
    db.write(f"transferred {cents}\n")
    if cents == 13:
        raise TimeoutError("The bank did not answer.")
    return "transferred"


@contextmanager
def session():
    with BOOK.open("a") as book:
        yield book


SOURCE, OPTIONS = (app,), {"local": {"db": PerCall(session), "bank": "our bank"}}
CALLS = [
    ("call_0", "pay", {"account": NAME, "cents": 1, "bank": "another bank"}),
    ("call_1", "pay", {"account": NAME, "cents": 900, "narrows_reason": "It is owed."}),
    ("call_2", "transfer", {"account": NAME, "cents": 50}),
    ("call_3", "transfer", {"account": NAME, "cents": 13}),
    ("call_4", "pay", {"account": NAME, "cents": 7}),
]
