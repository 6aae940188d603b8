"""`make test` runs a sample of the long-running tests, and `make soak` runs them all."""

import os


def trials(sample, full):
    return full if os.environ.get("TRIMTAB_SOAK") == "1" else sample
