"""The command line. Each command is imported only when it is called."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress

from cyclopts import App

from bnppl.utils.errors import InputError

_COMMANDS = frozendict(
    learn="Estimate the probability of every edge from a table.",
    describe="Show each column's family and missing values, any errors, and the cost.",
    fit="Fit one DAG, and report its effects.",
    bootstrap="Estimate the bootstrap support of a DAG's edges.",
    report="Write a saved result as one HTML page.",
    query="Compute probabilities from a network in a BIF file.",
    dynamic="Learn a dynamic network from time series.",
    association="Learn an association network among many variables.",
    modules="Group genes into modules, with their regulators.",
    perturbation="Learn from knock-outs and knock-downs.",
)
_EXIT_ERROR, _EXIT_INTERRUPTED, _EXIT_TERMINATED = 2, 130, 143

app = App(name="bnppl", help="Learn Bayesian networks from a table.")
app.register_install_completion_command()
for _order, (_name, _help) in enumerate(_COMMANDS.items()):
    app.command(f"bnppl.cli.{_name}:run_{_name}", name=_name, help=_help, sort_key=_order)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. Without `arguments`, read `sys.argv` and control the process's exit."""
    if arguments is not None:
        return _run_command(arguments)
    atexit.register(gc.freeze)  # garbage collection of library objects at exit takes a second
    # The default action would skip the removal of partly written files.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(_EXIT_TERMINATED))
    try:
        _run_command(sys.argv[1:])
    except SystemExit as exit_request:
        if exit_request.code not in (_EXIT_ERROR, _EXIT_INTERRUPTED, _EXIT_TERMINATED):
            raise
        # A normal exit would wait for running threads, and fail again if stdout is not writable.
        with suppress(OSError):
            sys.stdout.flush()
        atexit._run_exitfuncs()  # otherwise multiprocessing warns of the progress bar's lock
        os._exit(int(exit_request.code))


def _run_command(arguments: Sequence[str]) -> None:
    try:
        app(arguments)
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(_EXIT_ERROR)
    except KeyboardInterrupt:
        sys.exit(_EXIT_INTERRUPTED)
