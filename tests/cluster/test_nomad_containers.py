"""The container that each Docker key makes, in the real Nomad and in trimtab.

Both agents talk to a mock engine, since Nomad removes the containers that it does not know.
"""

import json
import re
from pathlib import Path

from tests.support.docker_keys import KEYS, PLUGIN, create_requests
from tests.support.nomad_peer import run_isolated
from tests.support.recording_engine import recording_engine
from trimtab_shared.model.drivers.docker import DockerTaskConfig

MANUAL = Path(__file__).parents[2] / "docs" / "nomad.md"
# The environment has a comparison of its own. Older engines read the MAC address at the top level.
NOT_COMPARED = ("Env", "ConsoleSize", "MacAddress")


def test_every_key_is_tried():
    assert sorted(KEYS) == sorted(DockerTaskConfig.__struct_fields__)


def test_the_containers_differ_only_as_the_manual_says(cluster, tmp_path_factory):
    directory = tmp_path_factory.mktemp("peer")
    nomad = json.loads(run_isolated("tests.support.docker_keys", directory))
    with recording_engine(directory / "ours") as bodies:
        cluster.add_server()
        cluster.add_agent(PLUGIN.format(socket=directory / "ours"))
        ours = create_requests(cluster.api, bodies)

    refused = [name for name in nomad if not nomad[name]]
    assert refused == ["ulimit-empty", "volumes-empty", "image-zero"]
    always = differences(nomad["unset"], ours["unset"])
    found = {("any", field): values for field, values in always.items()}
    for name in nomad:
        for field, values in differences(nomad[name], ours[name]).items():
            if values != always.get(field):
                found[name.partition("-")[0], field] = values
    assert set(found) == listed_differences(), found


def listed_differences():
    section = MANUAL.read_text().split("\n### Containers\n")[1].split("\n#")[0]
    rows = [line.split("|")[1:3] for line in section.splitlines() if line.startswith("| ")][1:]
    return {
        (next(iter(re.findall(r"`(\w+)", key)), "any"), field)
        for key, fields in rows
        for field in re.findall("`(.*?)`", fields) or ["all"]
    }


def differences(nomad, ours):
    if not (nomad and ours):
        return {"all": (bool(nomad), bool(ours))} if nomad or ours else {}
    nomad, ours = meaning(nomad), meaning(ours)
    pairs = {field: (nomad.get(field), ours.get(field)) for field in nomad | ours}
    differing = {field: pair for field, pair in pairs.items() if pair[0] != pair[1]}
    if "Labels" in differing:  # only the names that one of them lacks
        differing["Labels"] = sorted(nomad["Labels"].keys() ^ ours["Labels"].keys()) + [
            name
            for name in nomad["Labels"].keys() & ours["Labels"].keys()
            if nomad["Labels"][name] != ours["Labels"][name]
        ]
    return differing


def meaning(body):
    """A request's fields, with one spelling for whatever the engine reads alike."""
    body = json.loads(re.sub(r'/[^"]*/[0-9a-f-]{36}/', "/ALLOC/", json.dumps(body)))
    fields = body | body["HostConfig"]
    mounts = [without_zeros(mount) for mount in fields.pop("Mounts", None) or ()]
    binds = fields.pop("Binds") or []
    for mount in mounts:
        plain = mount.keys() == {"Type", "Source", "Target"} and mount["Type"] == "bind"
        binds.append(f"{mount['Source']}:{mount['Target']}" if plain else mount)
    fields["Mounts"] = sorted(json.dumps(mount, sort_keys=True) for mount in binds)
    for field in ("CapAdd", "CapDrop"):
        fields[field] = sorted(name.upper().removeprefix("CAP_") for name in fields[field] or ())
    fields["Ulimits"] = sorted(fields["Ulimits"] or (), key=lambda limit: limit["Name"])
    fields["PidsLimit"] = max(fields["PidsLimit"] or 0, 0)
    fields["ExposedPorts"] = sorted(fields.get("ExposedPorts") or ())
    fields["MemorySwappiness"] = str(fields.get("MemorySwappiness"))  # here 0 is not unset
    labels = fields["Labels"]
    for field in ("HostConfig", *NOT_COMPARED):
        fields.pop(field, None)
    return without_zeros(fields) | {"Labels": labels}


def without_zeros(value):
    if not isinstance(value, dict):
        return value
    return {key: kept for key, inner in value.items() if (kept := without_zeros(inner))}
