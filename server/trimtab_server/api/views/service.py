"""An instance of a service."""

from trimtab_server.api.views.base import Json
from trimtab_server.state.catalogue import Registration


def service_json(registration: Registration) -> Json:
    service, alloc, job, node = registration
    return {
        "ID": registration.id,
        "ServiceName": service.name,
        "Namespace": job.namespace,
        "NodeID": node.id,
        "Datacenter": node.info.datacenter,
        "JobID": job.id,
        "AllocID": alloc.id,
        "Tags": service.tags,
        "Address": service.address,
        "Port": service.port,
        "CreateIndex": alloc.create_index,
        "ModifyIndex": alloc.modify_index,
    }
