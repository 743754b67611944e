"""Imputation of missing values by Gibbs sampling, so that results include their uncertainty."""

from bnppl.imputation.storage import draw_imputed_designs, imputed_tables, read_imputed_designs
lazy from bnppl.imputation.structural_em import run_structural_em

__all__ = ["draw_imputed_designs", "imputed_tables", "read_imputed_designs", "run_structural_em"]
