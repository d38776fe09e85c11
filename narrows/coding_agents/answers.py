"""How the hook denies a call, and how `narrows hook check` asks it what it would do."""

DENIED = 2
"""The exit code that every client obeys, provided that standard error has a reason. Any other lets the call run."""
DID_NOT_RUN = "Narrows: this call did not run."

CHECK_FIELD = "narrows_check"
"""A field that `narrows hook check` adds to a payload. A call that would be held is then denied, with no request."""
WOULD_HOLD = "This call would be held."
