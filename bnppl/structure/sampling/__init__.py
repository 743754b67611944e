"""The posterior over DAGs, from a table of local scores."""

from bnppl.structure.sampling.convergence import judge_convergence
from bnppl.structure.sampling.exact import exact_arc_probabilities
from bnppl.structure.sampling.mcmc import advance
from bnppl.structure.sampling.sample import sample_table

__all__ = ["advance", "exact_arc_probabilities", "judge_convergence", "sample_table"]
