"""Tells Django where this app's models are."""

from importlib import import_module

from django.apps import AppConfig


class ApprovalsConfig(AppConfig):
    name = "narrows_server.approvals"

    def import_models(self) -> None:
        """Import the models of the folders that keep their own, as well as `models.py`."""
        super().import_models()
        for folder in ("hook_rules", "measures", "notices"):
            import_module(f"{self.name}.{folder}.models")
