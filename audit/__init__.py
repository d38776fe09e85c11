"""History: hash-chained events, and the clock and lock that put them in order."""
