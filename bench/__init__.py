"""procpool's benchmarks. Run each from the checkout, as in `python -m bench.race --help`."""
