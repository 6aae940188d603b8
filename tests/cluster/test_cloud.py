"""Agents with a `cloud` block. The cloud is a fake, on loopback."""

from contextlib import closing

from tests.support.clouds import FakeCloud
from tests.support.jobs import shell_job

ZONE = "platform.aws.placement.availability-zone"


def test_a_spread_over_zones_gets_a_warning_until_a_node_has_one(cluster, tmp_path):
    def said():
        result = cluster.cli("job", "run", "-detach", file)
        return result.stdout + result.stderr

    file = tmp_path / "web.nomad.hcl"
    file.write_text(shell_job("web", group=f'spread {{ attribute = "${{attr.{ZONE}}}" }}'))
    cluster.add_server(client=True)
    assert f"no node has ${{attr.{ZONE}}}, so the spread" in said()
    with closing(FakeCloud()) as cloud:
        block = f'cloud "aws" {{ metadata_url = "{cloud.launch().url}" }}'
        agent = cluster.add_agent(f"client {{\n {block}\n }}")
    assert cluster.node(agent)["Attributes"][ZONE] == "eu-west-1a"
    assert "no node has" not in said()
