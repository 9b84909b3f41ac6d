"""The `procpool` logger."""

import logging

logger = logging.getLogger("procpool")


def warn(message: str, *args: object) -> None:
    """A warning that stays silent unless the program has configured logging."""
    if logger.hasHandlers():
        logger.warning(message, *args)
