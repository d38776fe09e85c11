"""The slice of the tests that plain `scripts/test` runs. Keep it within about 150 seconds of CPU time in all.

A folder or a file brings all its tests, except those in `TOO_SLOW` and those that use a fixture named in
`STARTS_A_PROGRAM`. A test that is listed by its name runs whatever it starts. Add to `TOO_SLOW` a test that takes
over two seconds, or starts a program in another way: `scripts/test --durations=10` finds them. A test fails if an entry
names nothing, or if a folder has no entry.
"""

STARTS_A_PROGRAM = {"install", "browser", "postgres", "broker"}

TOO_SLOW = (
    "tests/console/api/test_votes.py::test_no_body_widens_a_scope",
    "tests/engine/actions/test_start_again.py",
    "tests/engine/user_code/test_stuck_calls.py",
    "tests/engine/gateway/test_batches.py",
    "tests/engine/gateway/test_races.py",
    "tests/engine/replay/test_records.py",
    "tests/engine/maintenance/test_restore_walks.py",
    "tests/engine/maintenance/test_restored.py",
    "tests/engine/gateway/test_rules.py",
    "tests/engine/gateway/test_twins.py",
    "tests/engine/gateway/test_typed_arguments.py",
    "tests/console/pages/test_request.py::test_a_self_approval_that_is_too_large_to_list_is_labelled_in_the_timeline",
    "tests/promises/test_lost_claims.py",
    "tests/promises/test_record.py",
    "tests/promises/test_rewound_store.py",
    "tests/promises/test_workers.py",
    "tests/narrows/values/test_round_trip.py",
)

_WHOLE_WRITE_THROUGH_PROCESSES = (
    "tests/processes/test_serving.py::test_serve_takes_a_run_from_its_start_to_a_verified_write_and_stops_cleanly"
)

SLICES = {
    "embedded": (
        # The core, and what a change most often breaks from afar.
        "tests/narrows/arguments",
        "tests/narrows/definitions",
        "tests/narrows/pinning",
        "tests/narrows/secret_masking",
        "tests/narrows/text",
        "tests/narrows/values",
        "tests/engine/actions",
        "tests/engine/attempts",
        "tests/engine/broker/test_address.py",
        "tests/engine/gateway",
        "tests/engine/jobs",
        "tests/engine/maintenance",
        "tests/engine/renames/test_former_names.py",
        "tests/engine/renames/test_renames.py::test_roles_and_figures_move_with_the_job",
        "tests/engine/replay",
        "tests/engine/user_code",
        "tests/engine/worker",
        "tests/promises",
        "tests/console/api",
        "tests/apps/test_calls.py",
        "tests/apps/test_protocol.py",
        "tests/hooks/test_run_endings.py",
        "tests/hooks/test_table.py",
        "tests/hooks/test_shell.py",
        "tests/people/test_tied_tokens.py",
        "tests/approvals/test_conditions.py",
        "tests/approvals/test_requirement.py",
        "tests/approvals/test_vote_limits.py",
        "tests/approvals/test_waiting.py",
        "tests/principals",
        "tests/released",
        "tests/docs",
        "tests/packaging",
        "tests/test_quick.py",
        # The heart of every other part.
        "tests/engine/agent/test_standing_rules.py",
        "tests/audit/test_grants.py",
        "tests/audit/test_tampering.py",
        "tests/engine/continuations/test_carrying.py"
        "::test_an_applied_write_is_not_repeated_and_an_approved_one_is_asked_again_with_its_key",
        "tests/approvals/measures/test_counting.py",
        "tests/examples/test_checkout.py::test_an_approved_rollback_is_sent_once_read_back_and_verified",
        "tests/database/test_compiled_queries.py",
        "tests/libraries/test_broker.py",
        "tests/external_agents/test_one_path.py",
        "tests/console/pages/test_request.py",
        "tests/approvals/rules/test_api.py",
        "tests/engine/schedules/test_slots.py",
        "tests/security/test_hardening.py",
        "tests/approvals/notices/test_deputies.py",
        "tests/narrows/testing/test_harness.py::test_an_idempotent_write_survives_a_crash_at_every_point",
        "tests/model/test_promises.py::test_the_promises_hold_when_an_owner_stops_a_run_whose_write_is_in_doubt",
        # Real programs.
        "tests/console/cli/test_commands.py::test_the_embedded_store_makes_itself_in_a_private_folder",
        "tests/console/pages/test_in_chromium.py"
        "::test_a_narrowing_posts_only_what_changed_is_confirmed_and_is_followed_to_its_receipt",
        _WHOLE_WRITE_THROUGH_PROCESSES,
    ),
    # What PostgreSQL and Redis do differently: the hand-written SQL, the locks and the messages.
    "production": (
        "tests/database/test_compiled_queries.py",
        "tests/engine/gateway/test_gated_run.py",
        "tests/engine/gateway/test_hot_path.py::test_a_read_costs_one_commit_and_a_write_two_all_in_one_execution",
        "tests/engine/gateway/test_targets.py",
        "tests/engine/gateway/test_races.py::test_runs_that_race_for_one_once_name_have_one_effect",
        _WHOLE_WRITE_THROUGH_PROCESSES,
    ),
}


def has_tests_from(entries, file):
    """Whether the file, given by its path from the project's root, needs to be collected."""
    return any(_is_within(file, entry.partition("::")[0]) for entry in entries)


def includes(entries, test, fixtures):
    """Whether the test with this pytest id is in the slice."""
    name = test.partition("[")[0]
    if name in entries:
        return True
    if STARTS_A_PROGRAM.intersection(fixtures) or any(_is_within(name, entry) for entry in TOO_SLOW):
        return False
    return any(_is_within(name, entry) for entry in entries)


def _is_within(name, place):
    return name == place or name.startswith((f"{place}/", f"{place}::"))
