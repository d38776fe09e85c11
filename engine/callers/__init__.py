"""The writes of apps, whose callers run the body and the hooks.

A caller's API request executes its own run, in the web process, through the same gateway as a worker does. `asking.py`
stores the call, `turns.py` executes it with the caller's answers, and `attempts.py` takes the caller's reports. Workers
only keep such a run's deadlines: `gateway/absent_caller.py` says what they do when the caller is needed.
"""
