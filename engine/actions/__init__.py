"""What people and programs can do to runs. Pages, the API and commands all call these."""
