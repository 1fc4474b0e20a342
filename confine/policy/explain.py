"""Says which rule decides a path or a host, and what would change that."""

import os

from confine.model.advice import Explanation
from confine.model.profile import Profile
from confine.policy import hosts
from confine.policy.network import NetworkPolicy


def explain_path(profile: Profile, path: str) -> Explanation:
    rule = profile.decide(path := os.path.realpath(path))
    fix = "List it under readable or writable in a profile." if profile.can_open(path) else "No profile can open it."
    return Explanation(
        path, rule.access, rule.path, rule.reason, profile.name, None if rule.access.allows_writes else fix
    )


def explain_host(profile: Profile, host: str, port: int) -> Explanation:
    address, policy = hosts.join(host, port), NetworkPolicy(profile)
    if entry := policy.entry_for(host, port):
        return Explanation(address, "open", entry, "this host is listed, or your settings name it", profile.name, None)
    fix = "List it under hosts in a profile."
    if policy.is_strict:
        return Explanation(address, "closed", "network", "this host is not listed", profile.name, fix)
    found = policy.look_up(host)
    if found and not policy.usable(host, port, found):
        return Explanation(address, "closed", "network", "local and private addresses are closed", profile.name, fix)
    return Explanation(address, "open", "network", "the public internet is open", profile.name, None)
