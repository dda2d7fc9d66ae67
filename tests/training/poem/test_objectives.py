import math

import pytest
import torch

from ood_guard_training.poem.objectives import EnergyMargins, SquaredError, energy


def test_energy_is_minus_logsumexp():
    assert energy(torch.tensor([[1.0, 3.0]]).log()).item() == pytest.approx(-math.log(4))


def test_only_energies_on_the_wrong_side_of_their_margin_cost():
    def logits(*energies):
        return torch.tensor([[-value - math.log(2)] * 2 for value in energies])

    objective = EnergyMargins(margin_in=-25, margin_out=-7, beta=0.1)
    losses = objective(logits(-30, -22), torch.tensor([0, 1]), logits(-9, -1))
    assert losses["class_loss"].item() == pytest.approx(math.log(2))
    assert losses["energy_loss"].item() == pytest.approx(0.1 * (3**2 / 2 + 2**2 / 2), rel=1e-5)


def test_squared_error_aims_at_the_height_for_the_label_and_zero_for_the_rest():
    logits = torch.tensor([[5.0, 0.0], [1.0, 2.0]])
    assert SquaredError(5)(logits, torch.tensor([0, 1])).item() == (0 + (1 + 9)) / 2 / 2
