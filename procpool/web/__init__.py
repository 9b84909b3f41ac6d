"""A dashboard in the browser, for a live pool or a durable queue."""

try:
    from procpool.web.server import Dashboard, serve
except ModuleNotFoundError as error:
    error.add_note("The dashboard needs the 'web' extra: pip install 'procpool[web]'")
    raise

__all__ = ["Dashboard", "serve"]
