"""The result thread, and the worker processes that it starts, watches and ends."""
