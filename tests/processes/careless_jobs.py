"""The chaos benchmark's jobs, with three writes that go wrong behind Narrows' back."""

from benchmarks.chaos import jobs
from benchmarks.chaos.jobs import payout  # noqa: F401

honest = jobs.send


def careless(contract, payment):
    if payment["number"] == 0:
        honest(contract, payment)
    elif payment["number"] == 1:
        payment = {**payment, "cents": payment["cents"] + 1}
    elif payment["number"] == 2:
        raise jobs.NotApplied("Dropped.")
    return honest(contract, payment)


jobs.send = careless
