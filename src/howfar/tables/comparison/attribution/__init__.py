"""Attribution of a difference to the inputs, P(x), or to their relation to a target, P(y | x)."""
