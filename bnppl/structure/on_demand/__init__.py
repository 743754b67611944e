"""The posterior over DAGs when there are too many parent sets to score them all."""

from bnppl.structure.on_demand.growth import grow_table
from bnppl.structure.on_demand.sample import sample_on_demand

__all__ = ["grow_table", "sample_on_demand"]
