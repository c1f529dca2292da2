"""Fixtures for the exported and the hand-written tests."""

import matplotlib
import pytest
import torch

from nes_nb.data.load import load_data
from nes_nb.data.splits import Data

matplotlib.use("agg")
torch.set_num_threads(1)  # the tests' networks are too small to gain from more


@pytest.fixture(scope="session")
def tiny() -> Data:
    """A little of Fashion-MNIST at 12 px: 64 images to train, 60 to validate and 50 to test."""
    data = load_data(train_size=64, image_size=12)
    val, test = data.val.take(slice(60)), data.test.take(slice(50))
    return Data("tiny", data.classes, data.train, val, test)
