"""A user's application, which the tests run under Django, FastAPI and Celery and as a script. Import it as `shop`.

Like real code, it has two ORMs, caches, counters and clients that are made on first use.
"""
