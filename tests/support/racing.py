"""Rivals on threads, each with its own connection to the database."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from django.db import connections

from narrows.problems import Conflict


def race(*rivals, seed, spread=0.004):
    """Whether each rival got through. The seed staggers them, so that the rounds cover more than one order."""
    line, delays = threading.Barrier(len(rivals)), random.Random(seed)

    def run(rival, delay):
        try:
            connections["default"].ensure_connection()
            line.wait(30)
            time.sleep(delay)
            rival()
        except Conflict:
            return False
        finally:
            connections.close_all()
        return True

    with ThreadPoolExecutor(len(rivals)) as pool:
        return list(pool.map(run, rivals, [delays.uniform(0, spread) for _ in rivals]))
