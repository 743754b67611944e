"""Networks of probability tables: fitting, queries, files, classifiers and discretisation."""

lazy from bnppl.discrete.bif import read_bif, write_bif
lazy from bnppl.discrete.classifiers import NaiveBayes, NetworkClassifier, TreeAugmentedBayes
lazy from bnppl.discrete.conversion import to_pymc
lazy from bnppl.discrete.discretisation import discretise
lazy from bnppl.discrete.learning import fit
lazy from bnppl.discrete.network import Network

__all__ = [
    "NaiveBayes",
    "Network",
    "NetworkClassifier",
    "TreeAugmentedBayes",
    "discretise",
    "fit",
    "read_bif",
    "to_pymc",
    "write_bif",
]
