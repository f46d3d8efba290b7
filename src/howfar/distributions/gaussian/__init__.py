"""The multivariate normal distribution, Bayes linear beliefs, and their linear algebra."""
