"""`make bench`: trimtab beside Nomad, on the same work in one run. Linux only."""
