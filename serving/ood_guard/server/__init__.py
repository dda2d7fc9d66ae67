"""`ood-guard serve`: TorchServe, set up for a guard and watched by a supervisor."""
