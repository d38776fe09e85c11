"""What the hook does with a call that a rule holds: describe it, wait for the decision, claim it and report it."""
