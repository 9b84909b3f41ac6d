"""`python -m procpool` is the `procpool` command."""

from procpool.cli import main

if __name__ == "__main__":
    main(prog_name="procpool")
