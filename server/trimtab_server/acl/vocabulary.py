"""Each kind of block in a policy, and the capabilities that its words stand for."""

from typing import NamedTuple

from trimtab_server.state.records.acl import Rule

DENY = "deny"


class Words(NamedTuple):
    """The capabilities of one kind of block. Each string lists them, separated by spaces."""

    levels: dict[str, str]  # what `policy = LEVEL` grants
    others: str = ""  # those that only `capabilities` can grant

    @property
    def capabilities(self) -> list[str]:
        return sorted({DENY, *" ".join([*self.levels.values(), self.others]).split()})


_READ_JOBS = """
    list-jobs parse-job read-job read-job-scaling list-scaling-policies read-scaling-policy
    csi-list-volume csi-read-volume host-volume-read
"""
_WRITE_JOBS = """
    submit-job dispatch-job scale-job read-logs read-fs alloc-exec alloc-lifecycle
    submit-recommendation csi-mount-volume csi-write-volume host-volume-create
"""
_SCALE_JOBS = """
    read-job scale-job read-job-scaling list-scaling-policies read-scaling-policy
    submit-recommendation
"""
_GRANTED_BY_NAME = """
    alloc-node-exec register-job deregister-job purge-job revert-job evaluate-job plan-job
    stable-job tag-job-version gc-allocation pause-allocation force-periodic-job
    delete-service-registration promote-deployment fail-deployment pause-deployment
    unblock-deployment cancel-deployment set-alloc-health-deployment sentinel-override
    csi-register-plugin host-volume-register host-volume-write host-volume-delete
"""
_READ_WRITE = {"read": "read", "write": "read write"}

# Nomad's capabilities for features that trimtab lacks are here too, so that its policies load.
SCOPES = {
    "namespace": Words(
        {"read": _READ_JOBS, "write": _READ_JOBS + _WRITE_JOBS, "scale": _SCALE_JOBS},
        _GRANTED_BY_NAME,
    ),
    "variables": Words({}, "list read write destroy"),
    "host_volume": Words({"read": "mount-readonly", "write": "mount-readonly mount-readwrite"}),
    "node": Words(_READ_WRITE),
    "agent": Words(_READ_WRITE),
    "operator": Words(
        _READ_WRITE, "snapshot-save license-read keyring-read keyring-rotate keyring-delete"
    ),
    "node_pool": Words({"read": "read", "write": "read write delete"}),
    "quota": Words(_READ_WRITE),
    "plugin": Words({"list": "list", **_READ_WRITE}),
    "sentinel": Words(_READ_WRITE, "sentinel-read sentinel-submit sentinel-delete"),
}


def granted_by(rule: Rule) -> frozenset[str]:
    granted = {*rule.capabilities, *SCOPES[rule.scope].levels.get(rule.level, rule.level).split()}
    if rule.scope == "variables" and "read" in granted:
        granted.add("list")
    return frozenset(granted)
