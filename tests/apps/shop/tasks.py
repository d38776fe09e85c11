import os

import django
from celery import Celery

django.setup()

from shop.writes import try_refund  # noqa: E402

celery = Celery("shop", broker=os.environ["SHOP_REDIS"], backend=os.environ["SHOP_REDIS"])
celery.task(name="refund")(try_refund)
# The parent has a client and a fingerprint before it forks.
try_refund("asked-before-the-fork")
