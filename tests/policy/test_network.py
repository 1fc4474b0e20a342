"""Which addresses count as the public internet. Nothing here connects to any."""

import pytest

from confine.model.status import MOST_CONTACTS, OTHERS, Contacts
from confine.policy import hosts
from confine.policy.network import is_public, plain

pytestmark = pytest.mark.fast

CLOSED = """
127.0.0.1 127.9.9.9 0.0.0.0 0.1.2.3 10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1 169.254.169.254 169.254.0.1
100.64.0.1 100.100.100.200 224.0.0.251 240.0.0.1 255.255.255.255 :: ::1 fe80::1 fe80::1%eth0 fd00:ec2::254 fc00::1
fec0::1 ff02::1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::ffff:169.254.169.254 64:ff9b::a9fe:a9fe 2002:c0a8:101::1 ::7f00:1
"""
OPEN = "198.51.100.7 172.32.0.1 100.128.0.1 2001:db8::7 2a00::1 ::ffff:198.51.100.7 64:ff9b::c633:6407 198.18.0.9"


@pytest.mark.parametrize("address", CLOSED.split())
def test_local_private_and_link_local_addresses_are_not_public_in_any_spelling(address):
    assert not is_public(plain(address))


@pytest.mark.parametrize("address", OPEN.split())
def test_the_rest_are(address):
    assert is_public(plain(address))


def test_hosts_are_found_in_settings_and_not_in_their_comments():
    settings = '# http://old.corp\nindex = "https://mirror.corp/simple"\nGOPROXY=http://10.0.0.5:3000,direct\n'

    assert hosts.named_in([settings]) == ("mirror.corp:443", "10.0.0.5:3000")


def test_the_record_of_hosts_is_bounded_and_its_total_true():
    contacts = Contacts()
    for number in range(1000):
        contacts.add(f"host-{number}.test", 443, None)

    recorded = contacts.take()

    assert len(recorded) == MOST_CONTACTS + 1
    assert recorded[-1].host == OTHERS
    assert sum(contact.count for contact in recorded) == 1000
