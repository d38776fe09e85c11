"""Reads what each coding agent sends to its hooks."""

from narrows.coding_agents.clients.base import Client
from narrows.coding_agents.clients.claude import Claude
from narrows.coding_agents.clients.codex import Codex
from narrows.coding_agents.clients.cursor import Cursor
from narrows.coding_agents.clients.gemini import Gemini

CLIENTS: dict[str, Client] = {client.name: client for client in (Claude(), Codex(), Gemini(), Cursor())}
