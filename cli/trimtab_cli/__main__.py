"""`python -m trimtab_cli`."""

from trimtab_cli.main import main

main()
