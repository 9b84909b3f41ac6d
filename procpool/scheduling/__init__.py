"""What runs next and where: events and the time in, decisions out. No I/O, threads or clock.

Jobs move in `Span`s, runs of consecutive jobs from one `Source`, so that a million small jobs are
not a million objects. A span waits in the `Backlog`, leaves in a `Batch` for a worker's `Slot`, and
is cut up as results are reported. Each job is in exactly one span until it leaves in exactly one
`Outcome`, which is how every job ends once.
"""
