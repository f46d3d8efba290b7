"""Compile every kernel for sm_90 without a GPU, and print its name. Nothing is launched."""

from types import SimpleNamespace

import torch


def compile_kernels():
    import triton
    from triton.backends.compiler import GPUTarget

    target = GPUTarget("cuda", 90, 32)
    driver = SimpleNamespace(
        get_current_device=int, get_current_stream=int, get_current_target=lambda: target
    )
    triton.runtime.driver.set_active(driver)
    run_kernel = triton.JITFunction.run

    def compile_kernel(self, *arguments, warmup, **options):
        compiled = run_kernel(self, *arguments, warmup=True, **options)
        # Every GPU since Ampere gives a block at least this much shared memory.
        assert compiled.asm["cubin"] and compiled.metadata.shared <= 99 * 1024, (
            self.__name__,
            compiled.metadata.shared,
        )
        print(self.__name__)

    triton.JITFunction.run = compile_kernel

    from howfar.all_pairs.kernels.triton_tiles import TritonMatrix
    from howfar.distributions.categorical.kernels import triton_logits
    from howfar.geometry.kernels import triton_histogram, triton_refinement, triton_similarities
    from howfar.geometry.kernels.triton_distances import DistanceBlocks
    from howfar.inference.resampling.kernels.triton_contrasts import generate_contrasts
    from howfar.optimal_transport.kernels.triton_softmax import TritonScores

    logits, points, weights = torch.ones(16, 4096).bfloat16(), torch.ones(16, 512), torch.ones(16)
    for name, are_logits in (("kl", (False, True)), ("js", (True, True))):
        statistics = triton_logits.compute_values(logits, logits, name, are_logits, (0.02, 1.0))[1]
        triton_logits.compute_gradients(logits, logits, statistics, weights, name, are_logits, are_logits)
    for dimension, decay in ((3, None), (512, torch.tensor(1.0))):
        blocks = DistanceBlocks(points[:, :dimension])
        potentials, forces = triton_similarities.compute_potentials(blocks, weights, decay, 16)
    triton_refinement.refine_potentials(
        weights[0] > 0, points, weights.double(), decay, potentials, forces.double(), 16
    )
    triton_histogram.count_squares(blocks, weights > 0, torch.ones(3, dtype=torch.int32), 16)
    generate_contrasts(torch.ones(2, 16, dtype=torch.int64), 16, (0, 8), (1.0, -1.0))
    scores = TritonScores(points[None], points[None])
    scores.compute_log_scaling(weights[:1], weights[None], weights[None])
    scores.compute_means(weights[:1], weights[None], points[None])
    for name in ("js", "kl"):
        TritonMatrix(name, -points.double(), -points.double()).compute_rows(slice(0, 16))


if __name__ == "__main__":
    compile_kernels()
