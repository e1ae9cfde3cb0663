"""How long the fuzzers run: briefly and repeatably, unless POLYOPT_FUZZ_EXAMPLES asks for a long run."""

import os

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

REQUESTED = int(os.environ.get("POLYOPT_FUZZ_EXAMPLES", "0"))


def effort(quick, one_in, **options):
    """Settings for `quick` examples or, in a long run, for one in so many of those requested."""
    return settings(
        max_examples=max(REQUESTED // one_in, 1) if REQUESTED else quick,
        derandomize=not REQUESTED,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
        **options,
    )


def over_seeds(quick, one_in):
    """For a test that takes a `seed`. A smaller seed is no simpler a case, so failures are not shrunk."""
    # Hypothesis mixes constants of the imported modules into its integers, so a quick run lists its own.
    seeds = st.integers(0, 2**32) if REQUESTED else st.sampled_from(range(quick))
    return lambda test: effort(quick, one_in, phases=[Phase.generate])(given(seed=seeds)(test))
