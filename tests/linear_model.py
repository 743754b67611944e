"""The settings under which a DAG's score is the evidence of linear regressions."""

import bnppl as bn

LINEAR = frozendict(terms="linear", orientation="likelihood")
FIXED_LINEAR = LINEAR | {"priors": bn.Priors()}


def build_linear_model(*arguments, **settings):
    return bn.Model(*arguments, **FIXED_LINEAR | settings)
