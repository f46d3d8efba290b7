"""The contrasts of a batch of permutations, on the device of a tensor."""

import numpy as np

from howfar.backends.arrays import Array, convert_like, get_namespace, get_tensor_backend
from howfar.inference.resampling.permutations import PermutationBatch


def generate_device_contrasts(batch: PermutationBatch, index: int, like: Array) -> Array:
    """Return contrast `index` of each permutation, with shape (row_count, permutation_count)."""
    if type(batch) is not PermutationBatch or not get_tensor_backend(like).can_use_triton(like):
        (contrasts,) = batch.generate_contrasts(index, [slice(0, len(batch.labels))], np.float64)
        return convert_like(contrasts, like)
    from howfar.inference.resampling.kernels.triton_contrasts import generate_contrasts

    seeds = get_namespace(like).asarray(batch.seeds.view(np.int64), device=like.device)
    observed = (
        convert_like(batch.compute_observed_contrast(index), like) if batch.starts_with_observed else None
    )
    contrasts = generate_contrasts(seeds, len(batch.labels), *batch.describe_contrast(index))
    if observed is not None:
        contrasts[:, 0] = observed
    return contrasts
