"""A review of a shop's catalog. Its products and its supplier are generated."""
