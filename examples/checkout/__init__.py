"""Rolling back a bad release when an alert fires."""
