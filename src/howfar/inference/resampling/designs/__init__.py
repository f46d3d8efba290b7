"""Sampling designs: how the rows of samples depend on each other, and what each row weighs."""
