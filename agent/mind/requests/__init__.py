"""Infers which object a request means.

`goals` gives the sets of objects that the person may still need, `speaker` the probability of the request's
words under each, and `ranker` corrects their product with boosted trees.
"""
