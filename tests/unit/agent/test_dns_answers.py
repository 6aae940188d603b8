"""DNS replies, as dnspython reads them."""

import dns.edns
import dns.flags
import dns.message
import dns.rcode
import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.name_server import rcode, records
from trimtab_agent.dns.answers import Answerer
from trimtab_agent.dns.zone import Zone
from trimtab_shared.link.catalogue import CatalogueUpdate, ListedService

SERVICES = [
    ListedService("default", "db", "dc1", "10.0.0.1", 5432, ("Primary", "v1.2")),
    ListedService("default", "db", "dc2", "10.0.0.2", 5433),
    ListedService("default", "db", "dc2", "fd00::2", 5434),
    ListedService("Shop", "DB", "dc1", "10.0.1.1", 5432, ("primary",)),
    ListedService("default", "shop", "dc1", "10.0.2.1", 80, ("cart",)),
    ListedService("default", "outside", "dc1", "db.example.test", 443),
    ListedService("default", "odd", "dc1", "a..b", 99_999),
    *(ListedService("default", "many", "dc1", f"10.1.0.{n}", 80) for n in range(200)),
]


def update(allocations, **fields):
    encoded = {key: msgspec.Raw(msgspec.msgpack.encode(v)) for key, v in allocations.items()}
    return CatalogueUpdate(encoded, **fields)


def answerer(**options):
    zone = Zone()
    zone.apply(update({k: [s] for k, s in enumerate(SERVICES)}, namespaces=("default", "Shop")))
    return Answerer(zone, **{"answers_consul": True} | options)


ANSWERER = answerer()


def ask(name, kind="A", *, of=ANSWERER, tcp=False, **options):
    query = dns.message.make_query(name, kind, **options)
    wire = of.reply(query.to_wire(), recursive=False).wire(query.to_wire(), tcp=tcp)
    assert tcp or len(wire) <= min(max(query.payload, 512), 1232)
    reply = dns.message.from_wire(wire)
    assert query.is_response(reply)
    return reply


@pytest.mark.parametrize(
    ("name", "kind", "expected"),
    [
        ("db.service.nomad", "A", ["10.0.0.1", "10.0.0.2"]),
        ("dB.SerVice.noMad", "AAAA", ["fd00::2"]),
        ("primary.db.service.nomad", "A", ["10.0.0.1"]),
        ("v1.2.db.service.nomad", "A", ["10.0.0.1"]),
        ("db.shop.service.nomad", "A", ["10.0.1.1"]),
        ("primary.db.shop.service.nomad", "A", ["10.0.1.1"]),
        ("shop.service.nomad", "A", ["10.0.2.1"]),
        ("cart.shop.default.service.nomad", "A", ["10.0.2.1"]),
        ("db.service.dc2.consul", "A", ["10.0.0.2"]),
        ("_db._primary.service.consul", "SRV", ["1 1 5432 0a000001.addr.consul."]),
        ("_db._tcp.shop.service.nomad", "SRV", ["1 1 5432 0a000101.addr.nomad."]),
        ("0a000001.addr.nomad", "A", ["10.0.0.1"]),
        ("outside.service.nomad", "A", ["db.example.test."]),
        ("outside.service.nomad", "SRV", ["1 1 443 db.example.test."]),
        ("shop.service.nomad", "AAAA", []),
        ("db.service.nomad", "TXT", []),
        ("odd.service.nomad", "A", []),
        ("odd.service.nomad", "SRV", []),
        ("service.nomad", "A", []),
    ],
)
def test_names(name, kind, expected):
    reply = ask(name, kind)
    assert (rcode(reply), records(reply)) == ("NOERROR", expected)
    assert [rrset.ttl for rrset in reply.answer + reply.authority] == [1]


@pytest.mark.parametrize(
    "name", ["no.service.nomad", "no.db.service.nomad", "cart.shop.service.nomad", "zz.addr.nomad"]
)
def test_an_unknown_name_is_cached_for_a_second(name):
    reply = ask(name)
    assert (rcode(reply), reply.authority[0][0].minimum) == ("NXDOMAIN", 1)


def test_a_target_comes_with_its_address():
    reply = ask("db.service.nomad", "SRV")
    assert {record.target for record in reply.answer[0]} == {r.name for r in reply.additional}
    assert sorted(r[0].address for r in reply.additional) == ["10.0.0.1", "10.0.0.2", "fd00::2"]


def test_a_long_reply_is_cut_over_udp_and_whole_over_tcp():
    plain, larger = ask("many.service.nomad"), ask("many.service.nomad", payload=4096)
    assert plain.flags & larger.flags & dns.flags.TC
    assert 0 < len(records(plain)) < len(records(larger))
    assert len(records(ask("many.service.nomad", "SRV", tcp=True))) == 200


def test_each_instance_comes_first_at_times():
    assert len({ask("db.service.nomad", "SRV").answer[0][0].port for _ in range(100)}) == 3


def test_a_change_reaches_a_reply_that_was_kept():
    changing = answerer()
    assert len(records(ask("db.service.nomad", of=changing))) == 2
    changing.zone.apply(update({0: []}))
    changing.changed()
    assert records(ask("db.service.nomad", of=changing)) == ["10.0.0.2"]


def test_queries_that_differ_only_in_edns_options_share_a_kept_reply():
    def prepared(*options, payload=1232, cut=None):
        query = dns.message.make_query("db.service.nomad", "A", options=options, payload=payload)
        return ANSWERER.reply(query.to_wire()[:cut], recursive=False)

    first, second = (dns.edns.CookieOption(each * 8, b"") for each in (b"\0", b"\n"))
    assert prepared(first) is prepared(second) is prepared()
    assert len(records(ask("db.service.nomad", options=[first]))) == 2
    assert prepared(first, payload=600).udp_bytes == 600
    assert prepared(first, cut=-1).flags & 0xF == dns.rcode.FORMERR


def test_no_name_is_denied_before_the_catalogue_is_known():
    assert rcode(ask("db.service.nomad", of=Answerer(None, answers_consul=True))) == "SERVFAIL"


def test_a_real_consul_keeps_its_domain():
    beside = answerer(answers_consul=False)
    assert rcode(ask("db.service.consul", of=beside)) == "REFUSED"
    assert beside.reply(
        dns.message.make_query("db.service.consul", "A").to_wire(), recursive=True
    ).forward


def test_a_reply_gets_no_reply():
    assert ANSWERER.reply(ask("db.service.nomad").to_wire(), recursive=False) is None


@given(st.integers(0, 60), st.binary(max_size=6), st.integers(0, 6))
def test_a_damaged_query_gets_a_readable_reply_or_none(position, inserted, removed):
    whole = dns.message.make_query("_db._tcp.service.nomad", "SRV", use_edns=0).to_wire()
    query = whole[:position] + inserted + whole[position + removed :]
    if reply := ANSWERER.reply(query, recursive=False):
        assert reply.wire(query, tcp=False)[:2] == query[:2]
