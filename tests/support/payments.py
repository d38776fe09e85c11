"""A payment provider in memory, and a refund job on it whose contract each test chooses."""

from typing import Annotated

from narrows import Lower, Preview, current_call, job, tool


class Provider:
    def __init__(self, *, honours_keys=False):
        self.honours_keys = honours_keys
        self.status = "paid"
        self.cents = 1000
        self.sends = []
        self.refunds = []
        self.before, self.after = [], []
        """What the next sends do before and after their effect: each is an exception to raise, or a function."""

    def refund(self, payment_id, cents, key):
        self.sends.append(key)
        self._do(self.before)
        if not (self.honours_keys and self.find(key)):
            self.refunds.append({"payment": payment_id, "cents": cents, "key": key})
        self._do(self.after)
        return self.find(key)

    def find(self, key):
        return next((refund for refund in self.refunds if refund["key"] == key), None)

    def refunded(self, payment_id):
        return sum(refund["cents"] for refund in self.refunds if refund["payment"] == payment_id)

    @staticmethod
    def _do(script):
        if script:
            if isinstance(act := script.pop(0), BaseException):
                raise act
            act()


def refund_tools(psp, *, watch=None, lookup=None, destructive=False, **options):
    """`watch` and `lookup` are their hooks' options, and None leaves a hook out."""

    @tool.read
    def payment(payment_id: str) -> dict:
        """Look a payment up."""
        return {"status": psp.status, "cents": psp.cents, "refunded": psp.refunded(payment_id)}

    @(tool.destructive if destructive else tool.write)(
        target="payment/{payment_id}", summary="Refund {cents} cents of {payment_id}", **options
    )
    def refund(payment_id: str, cents: Annotated[int, Lower(to=1)]) -> dict:
        """Refund part or all of a payment."""
        return psp.refund(payment_id, cents, current_call().key)

    @refund.preview
    def _(payment_id, cents):
        done = psp.refunded(payment_id)
        return Preview(before={"refunded": done}, after={"refunded": done + cents}, blast_radius="1 payment")

    if watch is not None:
        refund.watch(**watch)(lambda: {"status": psp.status})
    if lookup is not None:
        refund.lookup(**lookup)(lambda: psp.find(current_call().key))
    return payment, refund


def refund_job(psp, *, owner=None, **options):
    payment, refund = refund_tools(psp, **options)

    @job(tools=[payment, refund], owner=owner)
    def refund_order(payment_id: str = "p1") -> int:
        """Refund a whole payment."""
        paid = payment(payment_id=payment_id)
        return refund(payment_id=payment_id, cents=paid["cents"]).arguments["cents"]

    @refund_order.done_when(within=5)
    def _(payment_id):
        """The whole payment is refunded."""
        return payment(payment_id=payment_id)["refunded"] >= psp.cents

    return refund_order
