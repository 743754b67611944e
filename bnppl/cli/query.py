"""`bnppl query`: inference in a discrete network."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter
lazy import pandas as pd
lazy import xarray as xr

from bnppl.cli import flags
from bnppl.cli.output import print_text
from bnppl.utils.errors import InputError
from bnppl.utils.validation import check_count
lazy from bnppl.discrete.bif import read_bif
lazy from bnppl.discrete.network import Network

_NO_NEGATION = Parameter(negative=())


def run_query(
    network: Path,
    /,
    *variables: str,
    evidence: Annotated[list[str] | None, _NO_NEGATION, Parameter(alias="-e")] = None,
    do: Annotated[list[str] | None, _NO_NEGATION] = None,
    most_probable: Annotated[bool, _NO_NEGATION] = False,
    cost: Annotated[bool, _NO_NEGATION] = False,
    method: Literal["auto", "exact", "likelihood_weighting", "gibbs"] | None = None,
    draws: int | None = None,
    seed: Annotated[int | None, Parameter(alias="--random-seed")] = None,
) -> None:
    """Compute probabilities from a network in a BIF file.

    Parameters
    ----------
    network
        A .bif or .bif.gz file.
    variables
        The nodes of the joint distribution. With none, every node's marginal is printed.
    evidence
        Observed values, as NODE=LEVEL. Repeat it, or use commas.
    do
        Interventions, as NODE=LEVEL.
    most_probable
        Print only the most probable combination of levels.
    cost
        Print only the cost of exact inference.
    method
        The default, auto, uses exact inference if it is fast, and otherwise sampling.
    draws
        The number of draws when sampling. The default is 200,000.
    seed
        The random seed for sampling.
    """
    if cost + most_probable + ((method, draws, seed) != (None, None, None)) > 1:
        raise InputError(
            "--cost, --most-probable and the sampling flags are mutually exclusive. Keep one."
        )
    if seed is not None:
        check_count(seed, name="--seed", minimum=0)
    with flags.render_errors(["method", "draws"]):
        model = read_bif(network)
        observed, assigned = (
            _parse_assignments("evidence", evidence, model),
            _parse_assignments("do", do, model),
        )
        if cost:
            estimate = model.cost(variables or None, observed, assigned)
            print_text(
                f"Exact inference needs {estimate.cells:.3g} cells, and about "
                f"{estimate.seconds:.1g} s."
            )
        elif most_probable:
            levels, probability = model.most_probable(variables or None, observed, assigned)
            print_text("\n".join(f"{node} = {level}" for node, level in levels.items()))
            print_text(f"Together these have probability {probability:.6g}.")
        else:
            run_inference = partial(model.query, variables) if variables else model.marginals
            _print_result(
                run_inference(
                    observed, assigned, method=method or "auto", draws=draws, random_seed=seed
                )
            )


def _parse_assignments(flag: str, texts: list[str] | None, network: Network) -> dict[str, str]:
    """Parse NODE=LEVEL pairs. Either name may contain a comma or an equals sign."""
    known_pairs = {
        f"{node}={level}": (node, str(level))
        for node, node_levels in network.levels.items()
        for level in node_levels
    }
    levels: dict[str, str] = {}
    for text in texts or ():
        for part in [text] if text in known_pairs else map(str.strip, text.split(",")):
            if "=" not in part:
                raise InputError(f"--{flag} got {part!r}. Write it as NODE=LEVEL.")
            node, level = known_pairs.get(part) or map(str.strip, part.split("=", 1))
            if levels.setdefault(node, level) != level:
                raise InputError(f"--{flag} assigns two levels to {node!r}. Keep one.")
    return levels


def _print_result(result: pd.DataFrame | xr.DataArray) -> None:
    table = result if isinstance(result, pd.DataFrame) else result.to_dataframe()
    is_exact = result.attrs["method"] == "exact"
    columns = ["probability"] if is_exact else ["probability", "standard_error"]
    print_text(
        table[columns]
        .reset_index(allow_duplicates=True)
        .to_string(index=False, float_format="{:.6g}".format)
    )
    if not is_exact:
        draws = result.attrs["effective_draws"]
        print_text(f"Sampled ({result.attrs['method']}), with {draws:,.0f} effective draws.")
