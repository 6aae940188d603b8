"""Draining a node before its host goes away: on a cloud's termination notice, or at shutdown."""
