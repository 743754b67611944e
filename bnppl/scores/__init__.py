"""Local scores: the evidence for one node given one set of parents."""
