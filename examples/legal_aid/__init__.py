"""First advice on a legal-aid case. The jurisdictions and their rules are fictional."""
