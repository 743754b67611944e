"""Reading and describing tables."""

from functools import partial

import pandas as pd

import bnppl as bn
from tests.benchmarks.calls import herds
from tests.benchmarks.calls.cases import (
    PeerComparison,
    cache_on_disk,
    get_scratch_path,
    make_command_job,
    register_case,
)


@cache_on_disk
def simulate_expression(scale):
    return bn.generate(bn.random_dag(200 * scale, 0, random_seed=1), 200, random_seed=1).round(3)


@register_case("bn.example and bn.example_dag")
def _(scale):
    return lambda: (bn.example(20 * scale), bn.example_dag())


@register_case("bn.read, CSV")
def _(scale):
    path = herds.write_herd_csv(scale)
    return PeerComparison(partial(bn.read, path), "pandas, unchecked", partial(pd.read_csv, path))


@register_case("bn.read, CSV of 100,000 rows")
def _(scale):
    table = herds.simulate_herd(1).sample(100_000 * scale, replace=True, random_state=1)
    table.to_csv(path := get_scratch_path(f"long-{scale}.csv"), index=False)
    return PeerComparison(partial(bn.read, path), "pandas, unchecked", partial(pd.read_csv, path))


@register_case("bn.read, CSV of 200 genes")
def _(scale):
    simulate_expression(scale).to_csv(path := get_scratch_path(f"genes-{scale}.csv"), index=False)
    return PeerComparison(partial(bn.read, path), "pandas, unchecked", partial(pd.read_csv, path))


@register_case("bn.read, Excel")
def _(scale):
    herds.simulate_herd(scale).to_excel(path := get_scratch_path(f"herd-{scale}.xlsx"), index=False)
    return PeerComparison(
        partial(bn.read, path), "pandas", partial(pd.read_excel, path, engine="calamine")
    )


@register_case("bn.read, Stata")
def _(scale):
    herds.simulate_herd(scale).to_stata(
        path := get_scratch_path(f"herd-{scale}.dta"), write_index=False
    )
    return PeerComparison(partial(bn.read, path), "pandas", partial(pd.read_stata, path))


@register_case("bn.describe")
def _(scale):
    return partial(bn.describe, herds.simulate_herd(scale), families=herds.FAMILIES, group="farm")


@register_case("bn.describe, 200 genes")
def _(scale):
    return partial(bn.describe, simulate_expression(scale))


@register_case("bnppl describe")
def _(scale):
    return make_command_job("describe", herds.write_herd_csv(scale), "--group", "farm")
