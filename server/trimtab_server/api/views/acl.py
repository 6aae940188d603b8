"""ACL tokens and policies."""

from trimtab_server.api.views.base import Json, timestamp
from trimtab_server.state.records.acl import AclPolicy, AclToken
from trimtab_shared.durations import format_duration


def token_stub(token: AclToken) -> Json:
    return {
        "AccessorID": token.accessor,
        "Name": token.name,
        "Type": "management" if token.management else "client",
        "Policies": token.policies or None,
        "Roles": None,
        "Global": token.is_global,
        "Disabled": token.disabled,
        "CreateTime": timestamp(token.create_time),
        "ExpirationTime": timestamp(token.expires),
        "CreateIndex": token.create_index,
        "ModifyIndex": token.modify_index,
    }


def token_json(token: AclToken, secret: str = "") -> Json:
    lifetime = format_duration(token.expires - token.create_time) if token.expires else ""
    return token_stub(token) | {"SecretID": secret, "ExpirationTTL": lifetime}


def policy_stub(policy: AclPolicy) -> Json:
    workload = policy.workload
    return {
        "Name": policy.name,
        "Description": policy.description,
        "Disabled": policy.disabled,
        "JobACL": workload
        and {
            "Namespace": workload.namespace,
            "JobID": workload.job,
            "Group": workload.group,
            "Task": workload.task,
        },
        "CreateIndex": policy.create_index,
        "ModifyIndex": policy.modify_index,
    }


def policy_json(policy: AclPolicy) -> Json:
    return policy_stub(policy) | {"Rules": policy.source}
