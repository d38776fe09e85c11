"""A stand-in for a model provider, so that the agent examples run with no key and no network. It is not a model."""
