"""How the states of versions and of standing rules, and the effects of a change, are shown."""

from narrows_server.approvals.models import Rulebook
from narrows_server.approvals.rule_versions.backtest import Effect, Preview, Shift
from narrows_server.approvals.rule_versions.versions import UseState
from narrows_server.approvals.states import RulebookState
from narrows_server.console.pages.display import tones
from narrows_server.console.pages.display.tones import Status

_VERSIONS: dict[str, Status] = {
    RulebookState.PROPOSED: tones.needs_person("Proposed"),
    RulebookState.ACTIVE: tones.moving("In force", "done"),
    RulebookState.REPLACED: tones.inactive("Replaced"),
    RulebookState.REJECTED: tones.inactive("Rejected", "stop"),
}
USES = {
    UseState.GRANTING: tones.moving("Granting"),
    UseState.USED_UP: tones.inactive("Used up"),
    UseState.EXPIRED: tones.inactive("Expired", "clock"),
    UseState.UNSIGNED: tones.needs_person("Needs signing"),
}
_LOOSER = {Effect.UNATTENDED, Effect.OWN_APPROVAL, Effect.ALLOWED, Effect.FEWER_APPROVALS, Effect.LONGER_TIMES}
_ICONS = {Effect.FORBIDDEN: "stop", Effect.SHORTER_TIMES: "clock"}


def of_version(rulebook: Rulebook) -> Status:
    return _VERSIONS[rulebook.state]


def shifts(preview: Preview) -> list[tuple[Shift, list[Status]]]:
    return [(shift, [_of_effect(effect) for effect in shift.effects]) for shift in preview.shifts]


def loosened(preview: Preview) -> int:
    """Return how many past writes the change would have treated less strictly."""
    return sum(shift.count for shift in preview.shifts if _LOOSER & set(shift.effects))


def _of_effect(effect: Effect) -> Status:
    """Return the badge of an effect. Amber marks what loosens, which a reader must not skim past."""
    if effect is Effect.UNJUDGED:
        return tones.failed(effect.words)
    if effect in _LOOSER:
        return tones.needs_person(effect.words, "alert")
    return tones.inactive(effect.words, _ICONS.get(effect, "person"))
