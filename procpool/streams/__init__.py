"""`map`, `imap` and `results`.

A `Reader` captures inputs in chunks, a `Feed` is their source in the scheduler, a `Flow` decides
when to read and what is next to yield, and a `Stream` is what the caller iterates.
"""
