"""POEM: out-of-distribution detection with posterior sampling (Ming, Fan and Li, ICML 2022).

This package needs torch and nothing else.
"""
