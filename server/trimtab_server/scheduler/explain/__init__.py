"""Answers to `why` and `plan`. They change their transaction, so they run on a snapshot."""
