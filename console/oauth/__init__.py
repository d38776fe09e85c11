"""The OAuth server through which `narrows login` and MCP clients get tokens that act for a person.

Authlib checks the protocol, `principals/authorizations.py` makes the changes, and the consent pages are in
`console/pages/accounts`.
"""
