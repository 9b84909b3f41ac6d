"""From the user's files and flags to arguments for the function.

`sources` picks a reader (`table`, `records`). Readers take text from a `feed` and hand blocks of
rows to a `layout`, which matches columns to the function's `signature` and has `convert` turn
each column into the type that it is annotated with.
"""
