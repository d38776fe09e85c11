import os
from collections import Counter

HITS = Counter()
CUSTOMERS = {}
LIMITS = {"cents": 10_000}
last_path = None
_gateway = None


class Gateway:
    def __init__(self, region):
        self.region, self.seen = region, []


MAILER = Gateway("mail")


def gateway():
    global _gateway
    if _gateway is None:
        _gateway = Gateway(os.environ.get("SHOP_REGION", "eu"))
    return _gateway


def note_path(path):
    global last_path
    last_path = path
