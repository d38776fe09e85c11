"""`once` names. Each call that may have had the effect holds its name, and any other holder bars a claim."""

from collections.abc import Sequence
from uuid import UUID

from django.db.models import QuerySet

from audit.store.compiling import compiled
from runs.changes import Change
from runs.models import Call, Once


def take(change: Change, call: Call) -> bool:
    """For a claim: whether the call is now the name's only holder. A rival's uncommitted claim is waited for."""
    if not call.once:
        return True
    change.writes.insert_values(Once, if_absent=True, digest=call.once_digest, call_id=call.id, is_first=True)
    return _holders(call.once_digest) == [call.id]


def hold(calls: Sequence[Call]) -> None:
    """For calls that no claim here has vouched for: suspected, imported, or found after they were let go."""
    named = sorted((call for call in calls if call.once), key=lambda call: call.once)
    # Trying to be the first makes this and a rival's claim wait for each other.
    for is_first in (True, False):
        rows = [Once(digest=call.once_digest, call=call, is_first=is_first) for call in named]
        Once.objects.bulk_create(rows, 500, ignore_conflicts=True)


def release(call: Call) -> None:
    Once.objects.filter(call=call).delete()


@compiled
def _holders(digest: str) -> QuerySet[Once, UUID]:
    return Once.objects.filter(digest=digest).values_list("call", flat=True)
