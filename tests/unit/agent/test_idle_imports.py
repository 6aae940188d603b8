"""Code that few clusters need stays out of the memory of the others."""

import subprocess
import sys


def test_neither_role_loads_the_code_for_tokens_until_it_is_needed():
    code = "import sys, trimtab_agent.agent, trimtab_server.server; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "trimtab_agent.credential_source" in modules
    assert {"jwt", "trimtab_agent.credentials"}.isdisjoint(modules)
