"""How far apart are two distributions?"""

import contextlib
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

# Names are imported on first use, which keeps `import howfar` fast.
# The measure registry imports the modules listed here under `measures`.
_MODULE_BY_NAME = {
    "pairwise": "all_pairs.matrix",
    "nearest": "all_pairs.neighbors",
    "Belief": "distributions.gaussian.belief",
    "Bernoulli": "distributions.families.bernoulli",
    "Beta": "distributions.families.beta",
    "Binomial": "distributions.families.binomial",
    "Categorical": "distributions.categorical.distribution",
    "Dirichlet": "distributions.families.dirichlet",
    "Exponential": "distributions.families.exponential",
    "Gamma": "distributions.families.gamma",
    "Joint": "distributions.joint.distribution",
    "Multinomial": "distributions.families.multinomial",
    "MultivariateNormal": "distributions.gaussian.multivariate_normal",
    "Normal": "distributions.families.normal",
    "Poisson": "distributions.families.poisson",
    "Cauchy": "distributions.families.cauchy",
    "ContinuousBernoulli": "distributions.families.continuous_bernoulli",
    "DirichletMultinomial": "distributions.families.dirichlet_multinomial",
    "Geometric": "distributions.families.geometric",
    "Gumbel": "distributions.families.gumbel",
    "HalfNormal": "distributions.families.half_normal",
    "InverseGamma": "distributions.families.inverse_gamma",
    "Laplace": "distributions.families.laplace",
    "Logistic": "distributions.families.logistic",
    "LogNormal": "distributions.families.log_normal",
    "NegativeBinomial": "distributions.families.negative_binomial",
    "Pareto": "distributions.families.pareto",
    "StudentT": "distributions.families.student_t",
    "VonMises": "distributions.families.von_mises",
    "VonMisesFisher": "distributions.families.von_mises_fisher",
    "Weibull": "distributions.families.weibull",
    "Wishart": "distributions.gaussian.wishart",
    "Mixture": "distributions.adapters.mixture",
    "estimate_divergence": "measures.estimated",
    "compute_mixture_wasserstein": "measures.mixture_wasserstein",
    "Samples": "distributions.samples",
    "Uniform": "distributions.families.uniform",
    "classifier_test": "inference.hypothesis_tests.classifier",
    "estimate": "inference.estimators.distance",
    "compare_embeddings": "inference.embeddings.comparison",
    "embed_text": "containers.text_embedding",
    "HonestForestClassifier": "inference.models.honest_forest.classifier",
    "ks_test": "inference.hypothesis_tests.kolmogorov_smirnov",
    "two_sample_test": "inference.hypothesis_tests.omnibus",
    "energy_test": "inference.hypothesis_tests.distance_tests",
    "mmd_test": "inference.hypothesis_tests.distance_tests",
    "compute_interval": "inference.intervals.interval",
    "check_equivalence": "inference.intervals.interval",
    "estimate_density_ratio": "inference.estimators.density_ratio",
    "estimate_mutual_information": "inference.dependence.mutual_information",
    "check_fit": "inference.fitting.goodness_of_fit",
    "posterior_hellinger": "inference.estimators.posteriors",
    "plot_posteriors": "render.sample_plots",
    "plot_samples": "render.sample_plots",
    "set_device_validation": "backends.deferred_checks",
    "get_threads": "runtime.threads",
    "set_threads": "runtime.threads",
    "bhattacharyya": "measures.density",
    "cross_entropy": "measures.density",
    "entropy": "measures.density",
    "hellinger": "measures.density",
    "js": "measures.density",
    "kl": "measures.density",
    "psi": "measures.density",
    "renyi": "measures.density",
    "total_variation": "measures.density",
    "energy": "measures.geometric",
    "ks": "measures.geometric",
    "mmd": "measures.geometric",
    "wasserstein": "measures.geometric",
    "log_loss": "measures.scoring",
    "sinkhorn": "optimal_transport.entropic",
    "transport": "optimal_transport.exact",
    "sliced_wasserstein": "optimal_transport.sliced",
    "compare": "tables.comparison.compare",
    "build_profile": "tables.profiles.building",
    "load_profile": "tables.profiles.storage",
    "save_profile": "tables.profiles.storage",
    "merge_profiles": "tables.profiles.table_profile",
    "monitor_batches": "tables.monitoring.monitor",
    "Report": "tables.comparison.report",
}

if TYPE_CHECKING:
    from howfar import datasets as datasets
    from howfar import testing as testing
    from howfar.all_pairs.matrix import pairwise as pairwise
    from howfar.all_pairs.neighbors import nearest as nearest
    from howfar.backends.deferred_checks import set_device_validation as set_device_validation
    from howfar.containers.text_embedding import embed_text as embed_text
    from howfar.distributions.adapters.mixture import Mixture as Mixture
    from howfar.distributions.categorical.distribution import Categorical as Categorical
    from howfar.distributions.families.bernoulli import Bernoulli as Bernoulli
    from howfar.distributions.families.beta import Beta as Beta
    from howfar.distributions.families.binomial import Binomial as Binomial
    from howfar.distributions.families.cauchy import Cauchy as Cauchy
    from howfar.distributions.families.continuous_bernoulli import ContinuousBernoulli as ContinuousBernoulli
    from howfar.distributions.families.dirichlet import Dirichlet as Dirichlet
    from howfar.distributions.families.dirichlet_multinomial import (
        DirichletMultinomial as DirichletMultinomial,
    )
    from howfar.distributions.families.exponential import Exponential as Exponential
    from howfar.distributions.families.gamma import Gamma as Gamma
    from howfar.distributions.families.geometric import Geometric as Geometric
    from howfar.distributions.families.gumbel import Gumbel as Gumbel
    from howfar.distributions.families.half_normal import HalfNormal as HalfNormal
    from howfar.distributions.families.inverse_gamma import InverseGamma as InverseGamma
    from howfar.distributions.families.laplace import Laplace as Laplace
    from howfar.distributions.families.log_normal import LogNormal as LogNormal
    from howfar.distributions.families.logistic import Logistic as Logistic
    from howfar.distributions.families.multinomial import Multinomial as Multinomial
    from howfar.distributions.families.negative_binomial import NegativeBinomial as NegativeBinomial
    from howfar.distributions.families.normal import Normal as Normal
    from howfar.distributions.families.pareto import Pareto as Pareto
    from howfar.distributions.families.poisson import Poisson as Poisson
    from howfar.distributions.families.student_t import StudentT as StudentT
    from howfar.distributions.families.uniform import Uniform as Uniform
    from howfar.distributions.families.von_mises import VonMises as VonMises
    from howfar.distributions.families.von_mises_fisher import VonMisesFisher as VonMisesFisher
    from howfar.distributions.families.weibull import Weibull as Weibull
    from howfar.distributions.gaussian.belief import Belief as Belief
    from howfar.distributions.gaussian.multivariate_normal import MultivariateNormal as MultivariateNormal
    from howfar.distributions.gaussian.wishart import Wishart as Wishart
    from howfar.distributions.joint.distribution import Joint as Joint
    from howfar.distributions.samples import Samples as Samples
    from howfar.inference.dependence.mutual_information import (
        estimate_mutual_information as estimate_mutual_information,
    )
    from howfar.inference.embeddings.comparison import compare_embeddings as compare_embeddings
    from howfar.inference.estimators.density_ratio import estimate_density_ratio as estimate_density_ratio
    from howfar.inference.estimators.distance import estimate as estimate
    from howfar.inference.estimators.posteriors import posterior_hellinger as posterior_hellinger
    from howfar.inference.fitting.goodness_of_fit import check_fit as check_fit
    from howfar.inference.hypothesis_tests.classifier import classifier_test as classifier_test
    from howfar.inference.hypothesis_tests.distance_tests import energy_test as energy_test
    from howfar.inference.hypothesis_tests.distance_tests import mmd_test as mmd_test
    from howfar.inference.hypothesis_tests.kolmogorov_smirnov import ks_test as ks_test
    from howfar.inference.hypothesis_tests.omnibus import two_sample_test as two_sample_test
    from howfar.inference.intervals.interval import check_equivalence as check_equivalence
    from howfar.inference.intervals.interval import compute_interval as compute_interval
    from howfar.inference.models.honest_forest.classifier import (
        HonestForestClassifier as HonestForestClassifier,
    )
    from howfar.measures.density import bhattacharyya as bhattacharyya
    from howfar.measures.density import cross_entropy as cross_entropy
    from howfar.measures.density import entropy as entropy
    from howfar.measures.density import hellinger as hellinger
    from howfar.measures.density import js as js
    from howfar.measures.density import kl as kl
    from howfar.measures.density import psi as psi
    from howfar.measures.density import renyi as renyi
    from howfar.measures.density import total_variation as total_variation
    from howfar.measures.estimated import estimate_divergence as estimate_divergence
    from howfar.measures.geometric import energy as energy
    from howfar.measures.geometric import ks as ks
    from howfar.measures.geometric import mmd as mmd
    from howfar.measures.geometric import wasserstein as wasserstein
    from howfar.measures.mixture_wasserstein import compute_mixture_wasserstein as compute_mixture_wasserstein
    from howfar.measures.scoring import log_loss as log_loss
    from howfar.optimal_transport.entropic import sinkhorn as sinkhorn
    from howfar.optimal_transport.exact import transport as transport
    from howfar.optimal_transport.sliced import sliced_wasserstein as sliced_wasserstein
    from howfar.render.sample_plots import plot_posteriors as plot_posteriors
    from howfar.render.sample_plots import plot_samples as plot_samples
    from howfar.runtime.threads import get_threads as get_threads
    from howfar.runtime.threads import set_threads as set_threads
    from howfar.tables.comparison.compare import compare as compare
    from howfar.tables.comparison.report import Report as Report
    from howfar.tables.monitoring.monitor import monitor_batches as monitor_batches
    from howfar.tables.profiles.building import build_profile as build_profile
    from howfar.tables.profiles.storage import load_profile as load_profile
    from howfar.tables.profiles.storage import save_profile as save_profile
    from howfar.tables.profiles.table_profile import merge_profiles as merge_profiles

__version__ = "0.1.0"

# Polars and scikit-learn, which load lazily, import these. That fails once the main thread has exited.
with contextlib.suppress(RuntimeError):
    import_module("concurrent.futures.thread")
    import_module("concurrent.futures.process")


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return __dir__()
    if name in ("datasets", "testing"):
        return import_module(f"howfar.{name}")
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'howfar' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"howfar.{_MODULE_BY_NAME[name]}"), name)
    return value


def __dir__() -> list[str]:
    # `help` and `import *` fetch every name listed, and the forest class requires scikit-learn.
    unavailable = set() if find_spec("sklearn") else {"HonestForestClassifier"}
    return sorted({*_MODULE_BY_NAME, "datasets"} - unavailable)
