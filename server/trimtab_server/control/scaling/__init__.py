"""The autoscaler of groups: its loop, and its sources of data."""
