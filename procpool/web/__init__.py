"""A dashboard in the browser, for a live pool or a durable queue."""

from procpool.web.server import Dashboard, serve

__all__ = ["Dashboard", "serve"]
