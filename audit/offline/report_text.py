"""Puts a sound bundle's report into words: what it proves, and what it cannot."""

from narrows_server.audit.hash_chain import SYSTEM_CHAIN
from narrows_server.audit.offline.verifier import Report
from narrows_server.audit.offline.writes import GrantCoverage

_UNCHECKED = {
    GrantCoverage.IMPORTED: "came in an imported run, and any grant is in the history of the install that made it",
    GrantCoverage.RESTORED: "turned up after a restore, and any grant is in the part of the history that was lost",
    GrantCoverage.ERASED: "of erased runs, so the record of who approved cannot be checked against the votes",
}


def shown(report: Report) -> list[str]:
    """Return a sentence for each thing that the bundle proves."""
    manifest, anchored = report.manifest, report.anchors.anchored
    covered = report.applied[GrantCoverage.COVERED]
    start = f"from {_format_time(manifest.since)}" if manifest.since else "from the beginning"
    end = _format_time(min(manifest.until or manifest.sealed_at, manifest.sealed_at))
    found = [
        f"Period: {start} until {end}.",
        f"Runs: {report.runs:,}. Events: {report.events:,}. Checkpoints: {manifest.counts.checkpoints:,}.",
        f"Writes: {report.writes:,}. Applied: {report.applied.total():,}, "
        f"of which {covered:,} under a grant that covers them.",
    ]
    if report.self_approved:
        found.append(f"Self-approved: {report.self_approved:,}, by the person who asked or whose agent did.")
    if anchored:
        exception = ", apart from the payloads that were rewritten to remove a secret" if report.rewritten_runs else ""
        found.append(
            f"Nothing was changed or removed up to checkpoint {anchored.number} ({_format_time(anchored.at)}), "
            f"which you hold{exception}."
        )
    if report.trusted.keys:
        found.append("It is signed by the key that you hold, or by one that this key handed over to.")
    return found


def not_shown(report: Report) -> list[str]:
    """Return a sentence for each thing that the bundle cannot prove."""
    anchors, found = report.anchors, []
    if anchors.anchored is None:
        rewritten = "whoever has the signing key" if report.trusted.keys else "anyone"
        cut = ", and the database's owner could have cut off its end" if report.trusted.keys else ""
        found.append(
            f"Not anchored: {rewritten} could have rewritten this history{cut}. "
            "Give --checkpoint with checkpoints that were kept outside."
        )
    elif anchors.last and (after := anchors.last.events - anchors.anchored.events):
        found.append(f"Not anchored: the events after checkpoint {anchors.anchored.number} ({after:,} of them).")
    if anchors.later:
        found.append(f"You hold later checkpoints ({anchors.later:,}). Their events are not in this bundle.")
    found += [
        f"The signing key changed at checkpoint {number}, and the old one did not vouch for it."
        for number in anchors.breaks
    ]
    found += [
        f"Checkpoint {number} adds events dated before ones already sealed: backdated, or a clock was set back."
        for number in anchors.backdated
    ]
    found += [
        f"The store was restored from a backup at {_format_time(at)}. Events may be lost before that."
        for at in report.restores
    ]
    if report.manifest.since and report.manifest.heads_from is None:
        found.append(
            "This bundle is in format 1, which leaves out a write that was open for the whole period "
            "if its run had no event in it. Export again to have those too."
        )
    if report.unknown:
        found.append(f"Writes that were sent, and whose outcome is not known: {report.unknown:,}.")
    found += [
        f"{'The system chain' if run == SYSTEM_CHAIN else f'Run {run}'} says that a secret was removed from it. "
        "The events that its secret.removed lists were rewritten, so no earlier checkpoint vouches for their payloads."
        for run in report.rewritten_runs
    ]
    if report.erased_runs:
        found.append(f"Runs whose payloads were erased, each on the record: {report.erased_runs:,}.")
    found += [
        f"Applied, and not checked ({report.applied[cover]:,}): {why}."
        for cover, why in _UNCHECKED.items()
        if report.applied[cover]
    ]
    return found


def _format_time(moment: str) -> str:
    return f"{moment[:10]} {moment[11:19]} UTC"
