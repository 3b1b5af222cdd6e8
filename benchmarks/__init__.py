"""Times partiql beside what a Python user could run instead: `python -m benchmarks --help`."""
