"""The `procpool` command."""

# Workers import parts of this package, so click is imported only when `main` is asked for.

TYPE_CHECKING = False
if TYPE_CHECKING:
    from procpool.cli.group import main
else:

    def __getattr__(name: str) -> object:
        if name != "main":
            raise AttributeError(f"module 'procpool.cli' has no attribute {name!r}")
        from procpool.cli.group import main

        return main


__all__ = ["main"]
