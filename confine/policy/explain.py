"""Says which rule decides a path or a host, and what would change that."""

import os

from confine.model.advice import Explanation
from confine.model.profile import Profile
from confine.policy import hosts


def explain_path(profile: Profile, path: str) -> Explanation:
    rule = profile.decide(path := os.path.realpath(path))
    fix = "List it under readable or writable in a profile." if profile.can_open(path) else "No profile can open it."
    return Explanation(
        path, rule.access, rule.path, rule.reason, profile.name, None if rule.access.allows_writes else fix
    )


def explain_host(profile: Profile, host: str, port: int) -> Explanation:
    address = hosts.join(host, port)
    if profile.hosts is None:
        return Explanation(address, "open", "network", "the network is open", profile.name, None)
    if entry := hosts.allowing(profile.hosts, host, port):
        return Explanation(address, "open", entry, "this host is listed", profile.name, None)
    fix = "List it under hosts in a profile."
    return Explanation(address, "closed", "network", "this host is not listed", profile.name, fix)
