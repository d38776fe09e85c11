"""Following a sales call up by mail, and recording that in a CRM."""
