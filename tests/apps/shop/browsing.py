"""The application's other work, which no gated function reaches."""

from shop import state
from shop.credit_tables import Credit, Session, Wallet
from shop.models import Customer, Refund
from shop.state import CUSTOMERS, HITS
from shop.writes import send_receipt
from sqlalchemy import select


class Visit:
    pass


def browse(path):
    HITS[path] += 1
    CUSTOMERS[path] = Customer.objects.create(name=path), Visit()
    state.note_path(path)
    state.gateway().seen.append(Visit())
    state.MAILER.seen.append(Visit())
    send_receipt(path)
    with Session() as db:
        db.scalars(select(Wallet).join(Credit)).all()
    return [str(Refund.State.SENT.label), Refund.objects.sent().count()]
