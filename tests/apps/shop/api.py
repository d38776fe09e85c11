import django
from fastapi import FastAPI
from shop.credit_tables import AsyncSession

from narrows import Pending

django.setup()

from shop.writes import credit, try_refund  # noqa: E402

api = FastAPI()
api.post("/refund/{payment}")(try_refund)


@api.post("/credit/{payment}")
async def try_credit(payment: str):
    try:
        async with AsyncSession() as db:
            return (await credit.using(key=payment)(db, payment, 900)).receipt
    except Pending as pending:
        return {"waiting_at": pending.url}
