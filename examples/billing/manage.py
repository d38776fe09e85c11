"""Django's commands for this service."""

import os
import sys

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ["DJANGO_SETTINGS_MODULE"] = "payments.settings"
    execute_from_command_line(sys.argv)
