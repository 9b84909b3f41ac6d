"""What can be wrong with a cluster."""

from procpool.errors import WorkerStartError


class ClusterError(WorkerStartError):
    """The scheduler cannot be reached, or none of its hosts can run procpool's workers."""
