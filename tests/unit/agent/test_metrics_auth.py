import asyncio
from contextlib import contextmanager

from trimtab_agent import metrics_auth
from trimtab_shared.link.requests import ScrapeVerdict
from trimtab_shared.link.streams import StreamError


class ScriptedLink:
    allowed = True  # None while the server is down

    @contextmanager
    def open(self, request):
        if self.allowed is None:
            raise StreamError(503, "the link is down")
        yield self

    async def read(self, kind):
        return ScrapeVerdict(allowed=self.allowed, acl_enabled=True, hidden=("payroll",))


def test_a_token_is_forgotten_when_revoked_and_soon_after_the_server_is_lost(monkeypatch):
    link = ScriptedLink()
    authorizer = metrics_auth.MetricsAuthorizer(link, acl_enabled=True)

    def ask(allowed):
        link.allowed = allowed
        rights = asyncio.run(authorizer.rights("secret", frozenset({"shop", "payroll"})))
        assert rights is None or rights.namespaces == {"shop"}
        return rights and rights.allowed

    assert [ask(True), ask(False), ask(None)] == [True, False, None]
    assert [ask(True), ask(None)] == [True, True]
    monkeypatch.setattr(metrics_auth, "TRUSTED_SECONDS", 0)
    assert ask(None) is None
