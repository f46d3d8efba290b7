"""The public families, found in the `howfar` namespace, and valid parameters drawn from their domains."""

import numpy as np

import howfar
from howfar.distributions.families.base import Family
from tests.distributions.families import reference

FAMILIES = [
    value
    for value in (getattr(howfar, name) for name in dir(howfar) if name[0].isupper())
    if isinstance(value, type) and issubclass(value, Family)
]


def get_event_shape(family):
    """Return (3,) if the family rejects scalar parameters, as Dirichlet does, and otherwise ()."""
    try:
        family(*_draw_arrays(family, np.random.default_rng(0), ()))
    except ValueError:
        return (3,)
    return ()


def _draw_arrays(family, rng, shape):
    # Each unbounded parameter exceeds the previous one, as `low` and `high` require.
    return [
        np.full(shape, 6.0)
        if name == "n"
        else rng.uniform(0.1, 0.9, (*shape, *[3] * family.event_ranks.get(name, 0)))
        + (domain.high > 1) * index
        for index, (name, domain) in enumerate(family.domains.items())
    ]


def draw_parameters(family, rng, batch_shape):
    """Return the parameters of a batch of this shape."""
    return _draw_arrays(family, rng, (*batch_shape, *get_event_shape(family)))


def has_closed_form(family, measure):
    """Return whether a pair of this family with equal `n` avoids quadrature."""
    return family.__name__ not in reference.FORMULAS or reference.has_closed_form(family.__name__, measure)
