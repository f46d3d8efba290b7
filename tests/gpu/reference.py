"""The measures as dense textbook formulas in torch, for float64 tensors."""

import torch


def compute_density_measure(name, log_p, log_q):
    """Return the measure between finite log-probabilities."""
    p, q = log_p.exp(), log_q.exp()
    if name == "js":
        log_mixture = ((p + q) / 2).log()
        return (p * (log_p - log_mixture) + q * (log_q - log_mixture)).sum(-1) / 2
    if name in ("hellinger", "bhattacharyya"):
        squared = (((log_p / 2).exp() - (log_q / 2).exp()) ** 2).sum(-1) / 2
        return squared.sqrt() if name == "hellinger" else -(-squared).log1p()
    factor = {"kl": p, "psi": p - q}.get(name)
    if factor is not None:
        return (factor * (log_p - log_q)).sum(-1)
    return -(p * log_q).sum(-1) if name == "cross_entropy" else (p - q).abs().sum(-1) / 2


def compute_distances(x, y):
    return torch.cdist(x, y, compute_mode="donot_use_mm_for_euclid_dist")


def compute_kernel_norm(x, y, a=None, b=None, bandwidth=None):
    """Return the energy distance or, given `bandwidth`, the MMD."""
    a, b = (torch.ones_like(z[:, 0]) if w is None else w for z, w in ((x, a), (y, b)))
    points, weights = torch.cat([x, y]), torch.cat([a / a.sum(), -b / b.sum()])
    distances = compute_distances(points, points)
    kernel = -distances if bandwidth is None else torch.expm1(-0.5 * (distances / bandwidth) ** 2)
    return (weights @ kernel @ weights).sqrt()


def compute_median_distance(points):
    distances = compute_distances(points.double(), points.double()).triu(1)
    values = distances[distances > 0].sort().values
    return ((values[(len(values) - 1) // 2] + values[len(values) // 2]) / 2).item()


def compute_sinkhorn(name, x, y, a, b, reg, iteration_count=400):
    """Return "plan", "cost", "value" or "divergence", differentiable through Sinkhorn's iterations."""
    if name == "divergence":
        terms = [(x, y, a, b), (x, x, a, a), (y, y, b, b)]
        cross, first, second = (compute_sinkhorn("value", *term, reg, iteration_count) for term in terms)
        return cross - (first + second) / 2
    a, b = a / a.sum(), b / b.sum()
    costs = ((x[:, None] - y) ** 2).sum(-1)
    kernel, v = (-costs / reg).exp(), torch.ones_like(b)
    for _ in range(iteration_count):
        u = 1 / (kernel @ (b * v))
        v = 1 / ((a * u) @ kernel)
    plan = (a * u)[:, None] * kernel * (b * v)
    return {"plan": plan, "cost": (plan * costs).sum(), "value": reg * (a @ u.log() + b @ v.log())}[name]
