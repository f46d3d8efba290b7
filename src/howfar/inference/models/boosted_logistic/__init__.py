"""The built-in classifier: a logistic regression on screened terms, followed by boosted trees.

Each component is included only if the training rows support it. So no validation set is required, and
samples from one distribution get scores near 0.
"""
