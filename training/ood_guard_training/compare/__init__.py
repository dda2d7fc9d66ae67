"""`ood-guard compare`: the methods of the POEM paper's table, on one loop. None of this ships.

A higher score is more foreign. docs/comparison.md names each departure from a paper.
"""
