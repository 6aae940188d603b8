"""The agent's decisions: which tasks to start, stop or delay, and what to report.

Nothing here opens a file, a socket or a thread: all of that comes in through `runtime.Runtime`, and
every wait is on the event loop's clock. So the same code runs in a simulation.
"""
