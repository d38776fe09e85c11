"""The rules that decide which of a coding agent's calls wait for a person.

The hook imports this before every call, so it needs only the standard library and tree-sitter.
"""
