"""Fit a distribution to a target that it does not overlap, once with JS and once with Wasserstein.

JS compares probabilities outcome by outcome, so it is ln 2 wherever the supports are disjoint, and its
gradient is 0. Wasserstein measures the transport distance, so its gradient points to the target.

    python examples/fit_without_overlap.py [OUTPUT.png]        (needs torch and matplotlib)
"""

import sys

import torch
from matplotlib.figure import Figure

import howfar

GRID = torch.linspace(-6, 6, 241, dtype=torch.float64)
START, TARGET = -3.0, 3.0
STEP_COUNT = 60
LOSSES = {"JS": howfar.js, "Wasserstein": howfar.wasserstein}


def create_bump(center):
    """Return a distribution on the grid with support [center − 1, center + 1], or a batch of them."""
    distance = GRID - torch.as_tensor(center, dtype=GRID.dtype)[..., None]
    return howfar.Categorical((1 - distance**2).clamp(min=0) ** 2, support=GRID)


def fit_center(loss):
    """Return the center after each step of gradient descent."""
    center = torch.tensor(START, dtype=GRID.dtype, requires_grad=True)
    optimizer = torch.optim.SGD([center], lr=0.5)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.93)
    trajectory = [START]
    for _ in range(STEP_COUNT):
        optimizer.zero_grad()
        loss(create_bump(center), create_bump(TARGET)).backward()
        optimizer.step()
        schedule.step()
        trajectory.append(center.item())
    return trajectory


def plot_results(trajectories):
    figure = Figure(figsize=(9, 6), layout="constrained")
    (density_axes, trajectory_axes), (loss_axes, gradient_axes) = figure.subplots(2, 2)
    density_axes.fill_between(GRID, create_bump(START).probabilities, color="0.75", label="start")
    density_axes.fill_between(GRID, create_bump(TARGET).probabilities, color="0.35", label="target")
    for name, loss in LOSSES.items():
        centers = torch.linspace(-4.99, 4.99, 200, dtype=GRID.dtype, requires_grad=True)
        losses = loss(create_bump(centers), create_bump(TARGET))
        losses.sum().backward()
        trajectory_axes.plot(trajectories[name], label=name)
        loss_axes.plot(centers.detach(), losses.detach())
        gradient_axes.plot(centers.detach(), centers.grad)
    density_axes.set(title="The supports are disjoint", xlabel="outcome", ylabel="probability")
    trajectory_axes.set(title="Only Wasserstein converges", xlabel="step", ylabel="center")
    loss_axes.set(title="JS is ln 2 until the supports overlap", xlabel="center", ylabel="loss")
    gradient_axes.set(title="so its gradient is 0", xlabel="center", ylabel="gradient")
    density_axes.legend()
    trajectory_axes.legend()
    return figure


def main(output_path="fit_without_overlap.png"):
    trajectories = {name: fit_center(loss) for name, loss in LOSSES.items()}
    for name, trajectory in trajectories.items():
        print(f"{name}: from {START:g} to {trajectory[-1]:.2f}; the target is at {TARGET:g}")
    plot_results(trajectories).savefig(output_path)
    print(f"Wrote {output_path}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
