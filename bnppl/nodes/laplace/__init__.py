"""The compiled Laplace solver, which is independent of the family.

`evidence` iterates over a node's parent sets. `group_sd_quadrature` integrates over the
random-effect SDs, `laplace` and `second_order_laplace` over the other parameters, and `newton`
finds the modes. The log likelihood comes from `rows`, `clusters` (with random effects) or
`sufficient_statistics` (normal responses). `nested_effects` corrects Laplace for nested groups.
"""
