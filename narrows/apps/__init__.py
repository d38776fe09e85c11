"""Gates functions that run in their own application. `app.py` is the way in, and `protocol.py` what is sent."""
