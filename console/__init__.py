"""Every way in: pages, the REST API and commands. Each parses, calls an action, and renders."""
