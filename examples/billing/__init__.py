"""An ordinary Django service with one gated refund. It is a project of its own: run it with its manage.py."""
