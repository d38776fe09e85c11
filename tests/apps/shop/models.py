import uuid

from django.db import models
from django.utils import timezone
from django.utils.functional import cached_property
from django.utils.translation import gettext_lazy


class Stamped(models.Model):
    made_at = models.DateTimeField(default=timezone.now)

    class Meta:
        abstract = True


class Customer(Stamped):
    name = models.CharField(gettext_lazy("name"), max_length=50)


class RefundQuerySet(models.QuerySet):
    def sent(self):
        return self.filter(state=Refund.State.SENT)


class Refund(Stamped):
    class State(models.TextChoices):
        SENT = "sent", gettext_lazy("Sent")
        VOID = "void", gettext_lazy("Void")

    token = models.UUIDField(default=uuid.uuid4)
    customer = models.ForeignKey(Customer, models.CASCADE, null=True)
    state = models.CharField(max_length=9, choices=State.choices, default=State.SENT)
    payment = models.CharField(max_length=50)
    cents = models.IntegerField()
    pid = models.IntegerField()

    objects = RefundQuerySet.as_manager()

    @cached_property
    def receipt(self):
        return {"payment": self.payment, "cents": self.cents, "pid": self.pid}
