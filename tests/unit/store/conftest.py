from contextlib import ExitStack, closing

import pytest

from trimtab_server.store.election import Member
from trimtab_server.store.postgres import PostgresElection


@pytest.fixture
def url(postgres):
    return postgres.new_database()


@pytest.fixture
def candidate():
    """Makes one server's side of the election on a database."""

    def make(url, name, *, key_id="same", validate=len, **options):
        member = Member(
            name=name, datacenter="dc1", version="1", http="h:1", rpc="h:2", key_id=key_id
        )
        return made.enter_context(closing(PostgresElection(url, member, validate, **options)))

    with ExitStack() as made:
        yield make
