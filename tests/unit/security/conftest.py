"""An API with ACLs on, called with its bootstrap token."""

import itertools

import pytest
from msgspec.structs import replace

from tests.support import Http
from tests.unit.api.conftest import Served
from trimtab_shared.config import AclConfig


class Locked(Served):
    _numbers = itertools.count()

    def __init__(self, directory):
        self._directory = directory
        super().__init__()
        self.anonymous = Http(self.url)

    async def _serve(self):
        acl = AclConfig(enabled=True, token_min_expiration_ttl=1)
        self.config = replace(self.config, acl=acl, data_dir=str(self._directory))
        await super()._serve()

    def policy(self, name, rules, **fields):
        self.put(f"/v1/acl/policy/{name}", {"Rules": rules, **fields})
        return name

    def holder(self, *rules, **fields):
        """A client with a token that has a new policy for each text."""
        names = [self.policy(f"policy-{next(self._numbers)}", each) for each in rules]
        token = self.put("/v1/acl/token", {"Type": "client", "Policies": names, **fields})
        client = Http(self.url, token["SecretID"])
        client.accessor, client.policies = token["AccessorID"], names
        return client


@pytest.fixture
def fresh(tmp_path):
    served = Locked(tmp_path)
    yield served
    served.close()


@pytest.fixture
def api(fresh):
    fresh.token = fresh.put("/v1/acl/bootstrap")["SecretID"]
    return fresh
