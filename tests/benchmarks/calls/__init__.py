"""The time and memory of every public function and command.

`python -m tests.benchmarks.calls` prints the table. Arguments such as `fit` or `discrete.` select
the rows whose names contain them. The modules in `rows` define the job of each row.
"""
