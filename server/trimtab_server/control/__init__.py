"""The control plane: the one writer, the commands that it runs, and the loops that issue them.

A command is a plain function of a `Transaction`. It changes records or raises `Refused`; the
scheduler then runs on the same transaction, and both are stored together.
"""
