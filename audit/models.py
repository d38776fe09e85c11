from django.db import models


class Payload(models.Model):
    """What an event is about. It is kept apart and named by a salted digest, so erasing it breaks no chain."""

    digest = models.CharField(primary_key=True, max_length=64)
    salt = models.CharField(max_length=32)
    text = models.TextField()


class Event(models.Model):
    """One link of a chain. Triggers refuse to update or delete it."""

    chain = models.CharField(max_length=36)
    """A run's id, or "system"."""
    number = models.PositiveIntegerField()
    at = models.DateTimeField()
    kind = models.CharField(max_length=40)
    actor = models.CharField(max_length=200)
    subject = models.CharField(max_length=200, blank=True)
    payload = models.ForeignKey(Payload, models.DO_NOTHING, db_constraint=False, db_index=False, related_name="+")
    hash = models.CharField(max_length=64)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["chain", "number"], name="a_chain_never_forks")]
