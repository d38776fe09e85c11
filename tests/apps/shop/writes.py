import logging
import os
from typing import Annotated

from celery import shared_task
from django.conf import settings
from django.db import transaction
from shop import state
from shop.credit_tables import Credit, Session
from shop.models import Refund
from sqlalchemy import func, select

from narrows import App, Lower, Pending

log = logging.getLogger(__name__)
app = App("billing", token=os.environ["NARROWS_TOKEN"], wait=0)


@shared_task
def send_receipt(payment):
    log.info("A receipt for %s from %s", payment, state.MAILER.region)


@app.write(target="payment/{payment}")
@transaction.atomic(durable=True)
def refund(payment: str, cents: Annotated[int, Lower(to=1)]) -> dict:
    log.info("After %s, %s visits, in %s", state.last_path, state.HITS.total(), state.gateway().region)
    assert cents < state.LIMITS["cents"]
    assert settings.SECRET_KEY
    customer, _ = state.CUSTOMERS.get(payment, (None, None))
    with Session() as db:
        assert not db.scalars(select(Credit).filter_by(payment=payment)).all()
    send_receipt(payment)
    return Refund.objects.create(customer=customer, payment=payment, cents=cents, pid=os.getpid()).receipt


@refund.watch
def _(payment: str) -> dict:
    return {"refunds": Refund.objects.sent().filter(payment=payment).count()}


@app.write(target="payment/{payment}", local=["db"])
async def credit(db, payment: str, cents: Annotated[int, Lower(to=1)]) -> dict:
    db.add(Credit(payment=payment, cents=cents, pid=os.getpid()))
    await db.commit()
    return {"payment": payment, "cents": cents, "pid": os.getpid()}


@credit.watch
async def _(db, payment: str) -> dict:
    return {"credits": await db.scalar(select(func.count()).where(Credit.payment == payment))}


@credit.read_back
def _(payment: str) -> bool:
    with Session() as db:
        return db.scalar(select(func.count()).where(Credit.payment == payment)) == 1


def try_refund(payment):
    try:
        return refund.using(key=payment)(payment, 900).receipt
    except Pending as pending:
        return {"waiting_at": pending.url}
