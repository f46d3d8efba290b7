"""Imports every family, so that the equivalents that they declare are registered."""

import pkgutil
from importlib import import_module

from howfar.distributions import families
from howfar.distributions.base import SCIPY_EQUIVALENTS, TORCH_EQUIVALENTS

__all__ = ["SCIPY_EQUIVALENTS", "TORCH_EQUIVALENTS"]

for _name in ("low_rank", "multivariate_normal", "wishart"):
    import_module(f"howfar.distributions.gaussian.{_name}")
for _module in pkgutil.iter_modules(families.__path__, f"{families.__name__}."):
    import_module(_module.name)
