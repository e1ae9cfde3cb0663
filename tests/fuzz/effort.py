"""How long the fuzzers run: briefly and repeatably, unless POLYOPT_FUZZ_EXAMPLES asks for a long run."""

import os

from hypothesis import HealthCheck, settings

REQUESTED = int(os.environ.get("POLYOPT_FUZZ_EXAMPLES", "0"))


def effort(quick, one_in):
    """Settings for `quick` examples or, in a long run, for one in so many of those requested."""
    return settings(
        max_examples=max(REQUESTED // one_in, 1) if REQUESTED else quick,
        derandomize=not REQUESTED,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
