"""What tasks see in their environment, arguments and templates. As a program, it asks Nomad."""

import json
import re
import sys
from pathlib import Path

from tests.support.nomad_peer import nomad_agent
from tests.support.waiting import wait_for

PORTS = ("http", "my-port", "a.b", "Up", "9th", "a b", "mapped", "same")
TASKS = ("main", "my-task.v2", "two words")
# No meta value refers to another, nor any of `env`: Nomad resolves those only by chance.
META = {
    "plain": "job",
    "my-key": "dash",
    "a.b": "dot",
    "MiXed": "case",
    "two words": "space",
    "é": "accent",
    "empty": "",
    "of_node": "${node.datacenter}",
    "of_alloc": "${NOMAD_ALLOC_INDEX}",
    "of_task": "${NOMAD_TASK_NAME}",
    "of_port": "${NOMAD_PORT_http}",
    "of_env": "${PLAIN}",
    "preset": "from the job",
}
ENV = {
    "PLAIN": "env",
    "with-dash": "dash",
    "with.dot": "dot",
    "with space": "space",
    "EMPTY": "",
    "LINES_OF_TEXT": "a\nb=c",
    "OF_NODE": "${attr.kernel.name}",
    "OF_META": "${NOMAD_META_plain} ${NOMAD_META_my-key} ${NOMAD_META_my_key}",
    "OF_PORT": "${NOMAD_PORT_my-port} ${NOMAD_PORT_my_port}",
    "OF_DIR": "${NOMAD_TASK_DIR}",
    "OF_OPTIONAL": "<${NOMAD_META_flags}>",
    "OF_TEMPLATE": "${RENDERED}",
    "OF_UNKNOWN": "${nothing} ${meta.nothing}",
    "KEY_${NOMAD_ALLOC_INDEX}": "key",
    "ESCAPED": "$${NOMAD_ALLOC_INDEX} ${ NOMAD_ALLOC_INDEX } %%{a}",
    "BOTH": "env",
    "NOMAD_DC": "overridden",
    "NOMAD_META_group": "overridden",
    "NOMAD_CPU_LIMIT": "overridden",
}
RENDERED = "RENDERED=file\nBOTH=file\nfile.dot=dot\nFILE_REFERENCE=${NOMAD_ALLOC_INDEX}\n"
NAMES = (
    *(f"NOMAD_{kind}_{port}" for kind in ("PORT", "ADDR") for port in (*PORTS, "my_port")),
    *(f"NOMAD_META_{key}" for key in (*META, "my_key", "MY-KEY", "flags", "FLAGS", "opt-in")),
    *("PLAIN", "with-dash", "with_dash", "with.dot", "RENDERED", "BOTH", "file.dot", "NOMAD_DC"),
    *("node.datacenter", "node.region", "node.class", "node.pool", "attr.kernel.name"),
    *("node.unique.id", "PATH", "NOMAD_HOST_IP_my-port", "NOMAD_HOST_IP_my_port"),
)
# Nomad fails a task whose config refers to an unknown name, so each of these has a task to itself.
ARGUMENTS = (
    "${NOMAD_PORT_http} ${NOMAD_META_plain} ${PLAIN} ${RENDERED} ${node.datacenter} ${with.dot}",
    '${env["with.dot"]} ${NOMAD_META_a.b} ${NOMAD_PORT_my_port} ${attr.kernel.name}',
    "<${NOMAD_META_flags}>",
    "${NOMAD_PORT_my-port}",
    "${NOMAD_META_my-key}",
    "${with-dash}",
    "${ PLAIN }",
    '${attr["kernel.name"]}',
    "$${PLAIN}",
    "$${nothing:-default} %%{a} 100%",
    "$$${PLAIN}",
    "${upper(PLAIN)}",
    "${1 + 1}",
    "${1}",
    "%{http_code}",
    "${NOMAD_MEMORY_LIMIT * 0.75} ${int(-2.7)} ${abs(-1)} ${min(1, 2)} ${max(1, 2)}",
    '${upper(attr.kernel.name)} ${lower(env["with.dot"])} ${reverse(RENDERED)} ${strlen(PLAIN)}',
    '${hasindex(env, "PLAIN")} ${hasindex([1], 1)} ${coalesce(EMPTY, "b")} ${substr(PLAIN, 1, 1)}',
    '${length(concat([1], [2]))} ${jsonencode(jsondecode("[1]"))} $${PLAIN} \\n',
    '%{ if PLAIN == "env" }y%{ else }n%{ endif }%{ for x in [1, 2] ~} ${x}%{ endfor }',
    "$$ $PLAIN",
    "${nothing}",
    "${meta.nothing}",
    "${PLAIN:-default}",
)
_SCRIPT = 'cat /proc/$$/environ > local/environ; printf %s "$0" > local/argument'


def _task(name, argument):
    seen = "".join(f'{name}={{{{ env "{name}" }}}}\0' for name in NAMES)
    return {
        "Name": name,
        "Driver": "raw_exec",
        "Config": {"command": "/bin/sh", "args": ["-c", _SCRIPT, argument]},
        "Env": ENV,
        "Meta": {"task": "task", "layered": "task"},
        "Resources": {"CPU": 20, "MemoryMB": 16},
        "Templates": [
            {"DestPath": "local/env", "EmbeddedTmpl": RENDERED, "Envvars": True},
            {"DestPath": "local/template", "EmbeddedTmpl": seen},
        ],
    }


def _group(name, tasks):
    ports = [{"Label": label, "To": {"mapped": 8080, "same": -1}.get(label, 0)} for label in PORTS]
    return {
        "Name": name,
        "Meta": {"group": "group", "layered": "group"},
        "Networks": [{"DynamicPorts": ports}],
        "RestartPolicy": {"Attempts": 0, "Mode": "fail"},
        "ReschedulePolicy": {"Attempts": 0, "Unlimited": False},
        "EphemeralDisk": {"SizeMB": 110 * len(tasks)},
        "Tasks": tasks,
    }


def observe(api):
    """What the tasks saw, by where and name, with placeholders for what differs in each run."""
    groups = [_group("my-group", [_task(name, "") for name in TASKS])]
    groups += [_group(str(n), [_task("main", text)]) for n, text in enumerate(ARGUMENTS)]
    optional = {"MetaOptional": ["flags", "opt-in", "preset", "given", "group", "task"]}
    job = {"ID": "my-job", "Type": "batch", "Meta": META, "ParameterizedJob": optional}
    api.post("/v1/jobs", {"Job": job | {"TaskGroups": groups}})
    child = api.post("/v1/job/my-job/dispatch", {"Meta": {"given": "yes", "task": "dispatched"}})[
        "DispatchedJobID"
    ]

    def ended():
        allocs = [a for a in api.get("/v1/allocations") if a["JobID"] == child]
        done = [a for a in allocs if a["ClientStatus"] in ("complete", "failed")]
        return len(done) == len(groups) and done

    seen = {}
    for stub in wait_for(ended, timeout=90):
        seen |= _seen_by(api, api.get(f"/v1/allocation/{stub['ID']}"))
    return seen


def _seen_by(api, alloc):
    placeholders = {alloc["ID"]: "ID", alloc["ID"][:8]: "SHORT_ID", alloc["JobID"]: "JOB"}
    placeholders[alloc["NodeID"]] = "NODE"
    for port in alloc["AllocatedResources"]["Shared"]["Ports"]:
        placeholders |= {str(port["Value"]): f"PORT({port['Label']})", port["HostIP"]: "IP"}

    def read(path):
        text = api.checked("GET", f"/v1/client/fs/cat/{alloc['ID']}", path=path).text
        text = re.sub(rf"/[\w/.-]*/(?={alloc['ID']})", "/", text)
        return re.sub("|".join(map(re.escape, placeholders)), lambda m: placeholders[m[0]], text)

    if alloc["TaskGroup"].isdigit():
        argument = read("main/local/argument") if alloc["ClientStatus"] == "complete" else "FAILS"
        return {f"argument {ARGUMENTS[int(alloc['TaskGroup'])]}": argument}
    assert alloc["ClientStatus"] == "complete", alloc["TaskStates"]
    return {
        f"{file} {task}: {name}": value
        for task in TASKS
        for file in ("environ", "template")
        for name, _, value in (e.partition("=") for e in read(f"{task}/local/{file}").split("\0"))
    }


if __name__ == "__main__":
    with nomad_agent(Path(sys.argv[1])) as nomad:
        print(json.dumps(observe(nomad)))
