"""The Hellinger distance between two samples, from an honest forest and from `estimate`.

Run it as `python examples/trunk.py [OUTPUT_PATH]`. It needs the `forest` and `plot` extras, and saves
its two plots as trunk.png unless given another path.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import howfar

X, y = howfar.datasets.trunk(n_samples=1000, n_dim=1, n_informative=1, mu_0=0, mu_1=1, seed=0)
true_distance = howfar.hellinger(howfar.Normal(0, 1), howfar.Normal(1, 1))

forest = howfar.HonestForestClassifier(random_state=0).fit(X, y)
posteriors = forest.oob_decision_function_
result = howfar.estimate(X[y == 0], X[y == 1], rng=0)

# Other tools report this norm. For equal classes it is the Hellinger distance times √(n/2).
eta = posteriors[:, 1]
unnormalized = np.linalg.norm(np.sqrt(eta) - np.sqrt(1 - eta)) / np.sqrt(2)

print(f"True Hellinger distance:      {true_distance:.4f}")
print(f"From the forest's posteriors: {howfar.posterior_hellinger(posteriors):.4f}")
print(f"From estimate:                {result.value:.4f} (at least {result.low:.4f} with 95% confidence)")
print(
    f"Unnormalized norm:            {unnormalized:.3f} ({true_distance * 500**0.5:.3f} for exact posteriors)"
)

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
howfar.plot_samples(X, y, left).set_title("The two samples")
howfar.plot_posteriors(posteriors, y, right).set_title("Out-of-bag posteriors")
output_path = sys.argv[1] if len(sys.argv) > 1 else "trunk.png"
figure.savefig(output_path, dpi=120)
print(f"Plots saved as {output_path}")
