"""The failure domains over which a group is balanced by default: datacenters, and their zones."""

import numpy as np

from trimtab_server.state.attributes import DATACENTER, ZONE
from trimtab_server.state.fleet import Fleet
from trimtab_server.state.resources import Ints


def zone_codes(fleet: Fleet) -> Ints:
    """By row, a small number that is equal for nodes of the same datacenter and zone.

    A datacenter counts as one zone while it has an agent too old to report its own. Otherwise work
    would be moved to the first nodes that are upgraded.
    """

    def compute() -> Ints:
        datacenters, zones = fleet.column(DATACENTER), fleet.column(ZONE)
        has_unknown = np.zeros(len(datacenters.values), np.bool_)
        has_unknown[datacenters.codes[fleet.present & (zones.codes == 0)]] = True
        by_zone = zones.codes + len(datacenters.values)
        return np.where(has_unknown[datacenters.codes], datacenters.codes, by_zone)

    return fleet.cached(ZONE, compute)
