"""A waiting tree of runs as a file, which another install can resume. It carries the record, and never a grant."""
