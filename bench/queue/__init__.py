"""The durable queue against huey, procrastinate and pgqueuer: `python -m bench.queue`."""
