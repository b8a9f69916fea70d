import torch

from pixelshot.pipeline.training.optimizers import Muon


def test_muon_matches_torch_implementation():
    torch.manual_seed(0)
    initial_matrices = [torch.randn(shape) for shape in [(6, 9), (9, 6), (6, 9), (1, 4)]]
    actual_matrices, expected_matrices = (
        [torch.nn.Parameter(matrix.clone()) for matrix in initial_matrices] for _ in range(2)
    )
    optimizers = (
        Muon(actual_matrices, torch.tensor(0.1), 0.05, torch.float32),
        torch.optim.Muon(expected_matrices, lr=0.1, weight_decay=0.05, adjust_lr_fn="match_rms_adamw"),
    )
    for _ in range(5):
        for actual, expected in zip(actual_matrices, expected_matrices, strict=True):
            actual.grad = expected.grad = torch.randn_like(actual)
        for optimizer in optimizers:
            optimizer.step()
    for actual, expected, initial in zip(actual_matrices, expected_matrices, initial_matrices, strict=True):
        # The tolerance allows for torch.optim.Muon, which orthogonalises in bfloat16.
        assert (actual - expected).norm() < 0.05 * (expected - initial).norm()
