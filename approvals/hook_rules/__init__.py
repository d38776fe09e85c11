"""What an app's owners have changed in the rules of its coding agents' hooks."""
