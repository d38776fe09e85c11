"""Publishing a daily digest with nobody watching."""
