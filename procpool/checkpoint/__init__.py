"""Resumable runs: results are stored as they end, and a rerun skips the inputs that have one.

A stream talks to a `ledger`. It files each result in the `store` under the run's `fingerprint`
and the input's `keys`, which are digests of `content` and of the code within `reach`. The
`files` that an input names are noted with its result, and a `watch` is kept on those that the code
`mentions`. Wherever they cannot tell whether something changed, they err toward running the job
again.
"""

from procpool.checkpoint.settings import Checkpoint, CheckpointError

__all__ = ["Checkpoint", "CheckpointError"]
