import pytest
import torch


@pytest.fixture(autouse=True)
def _one_thread():
    """These tensors are too small to share between threads."""
    torch.set_num_threads(1)
