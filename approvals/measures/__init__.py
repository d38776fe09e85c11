"""The dashboard's measures, over the runs that ended in a period. docs/dashboard.md defines each."""
