"""The service's tables."""

from django.db import models


class Payment(models.Model):
    cents = models.PositiveIntegerField()
    refunded_cents = models.PositiveIntegerField(default=0)

    @property
    def left_cents(self) -> int:
        return self.cents - self.refunded_cents


class Refund(models.Model):
    payment = models.ForeignKey(Payment, on_delete=models.PROTECT)
    ticket = models.PositiveIntegerField(unique=True)
    cents = models.PositiveIntegerField()
