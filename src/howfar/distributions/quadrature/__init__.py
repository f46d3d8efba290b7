"""Error-controlled quadrature and summation, for univariate distributions without a closed form."""
