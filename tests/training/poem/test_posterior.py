import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ood_guard_training.poem.posterior import Posterior


def problem(seed=0, rows=40, width=3):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(rows, width)) @ rng.normal(size=(width, width)) + 1
    return torch.tensor(features), torch.tensor(rng.choice([-3.0, 3.0], rows))


def closed_form(features, targets, prior, noise):
    design = np.column_stack([features, np.ones(len(features))])
    covariance = np.linalg.inv(design.T @ design / noise + np.eye(design.shape[1]) / prior)
    return covariance @ design.T @ targets.numpy() / noise, covariance


@settings(max_examples=30)
@given(st.integers(0, 999), st.integers(1, 40), st.floats(0.1, 50), st.floats(0.1, 5))
def test_the_mean_is_the_closed_form_however_the_rows_are_streamed(seed, chunk, prior, noise):
    features, targets = problem(seed)
    posterior = Posterior(3, prior, noise)
    for part in zip(features.split(chunk), targets.split(chunk), strict=True):
        posterior.observe(*part)
    [mean] = posterior.sample(torch.Generator(), scale=0)
    np.testing.assert_allclose(mean, closed_form(features, targets, prior, noise)[0], atol=1e-8)


def test_draws_have_the_scaled_covariance_of_the_closed_form():
    features, targets = problem()
    posterior = Posterior(3, prior=20, noise=0.5)
    posterior.observe(features, targets)
    draws = posterior.sample(torch.Generator().manual_seed(0), scale=20, count=200_000).numpy()
    mean, covariance = closed_form(features, targets, 20, 0.5)
    standardised = np.linalg.solve(np.linalg.cholesky(20 * covariance), (draws - mean).T)
    np.testing.assert_allclose(standardised.mean(axis=1), 0, atol=0.01)
    np.testing.assert_allclose(np.cov(standardised), np.eye(4), atol=0.015)


def test_before_any_data_the_draws_are_the_prior():
    draws = Posterior(2, prior=20, noise=0.5).sample(torch.manual_seed(0), count=100_000)
    np.testing.assert_allclose(draws.T.cov(), 20 * np.eye(3), atol=0.3)
