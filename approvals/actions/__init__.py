"""Every change to requests and escalations. Each happens inside a `runs.changes.Change`."""
