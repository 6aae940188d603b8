"""The log drainer's entry point.

This module must keep its name. A running agent has already put it on the command line of a waiting
shell, which executes it when that agent exits, possibly after the package has been upgraded.
"""

import asyncio
import sys
from pathlib import Path

from trimtab_agent.logs.drainer import drain

if __name__ == "__main__":
    asyncio.run(drain(Path(sys.argv[1])))
