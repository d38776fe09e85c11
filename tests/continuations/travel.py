"""Moving a run between installs, in one process."""

import json
from contextlib import contextmanager

from django.db import transaction

from engine.actions import exporting, importing
from engine.continuations.document import seal_of


@contextmanager
def another_install():
    """Whatever is stored inside is gone afterwards, so the store is then one that has never seen it."""
    with transaction.atomic():
        yield
        transaction.set_rollback(True)


def export(world, run, by=None, **options):
    return json.loads(exporting.as_file(exporting.export(by or world.operator, run.id, **options)))


def resume(world, data, by=None, **options):
    run = importing.import_run(by or world.owner, world.catalog, data, **options).run
    world.settle()
    return world.fresh(run)


def resealed(data):
    return {**data, "digest": seal_of(data)}
