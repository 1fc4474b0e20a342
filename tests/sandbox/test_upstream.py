"""Which hosts go through the user's own proxy."""

import pytest

from confine.model.errors import CrewError
from confine.sandbox.network.proxy import upstream_for


@pytest.mark.parametrize(
    ("no_proxy", "direct", "proxied"),
    [
        ("a.test", ("x.a.test", 80), ("xa.test", 80)),
        (".a.test,*.b.test", ("x.b.test", 80), ("c.test", 80)),
        ("A.Test.", ("a.test", 443), ("test", 443)),
        ("a.test:8080", ("a.test", 8080), ("a.test", 80)),
        ("a.test b.test", ("b.test", 80), ("c.test", 80)),
        (" a.test , b.test:81 ,", ("b.test", 81), ("b.test", 80)),
        ("192.0.2.0/25", ("192.0.2.7", 80), ("192.0.2.200", 80)),
        ("192.0.2.7:81", ("192.0.2.7", 81), ("192.0.2.7", 80)),
        ("2.7,192.0.2.8", ("192.0.2.8", 80), ("192.0.2.7", 80)),
        ("2001:db8::/64", ("2001:db8::5", 80), ("192.0.2.7", 80)),
        ("2001:db8::5", ("2001:db8:0::5", 80), ("2001:db8::6", 80)),
        ("[2001:db8::5]:81", ("2001:db8::5", 81), ("2001:db8::5", 80)),
        ("*:81", ("a.test", 81), ("a.test", 80)),
        ("300.0.0.0/99,.", ("localhost", 80), ("a.test", 80)),
    ],
)
def test_no_proxy(no_proxy, direct, proxied):
    env = {"http_proxy": "proxy.test:3128", "no_proxy": no_proxy}
    assert upstream_for(env, *direct, tunnel=False) is None
    assert upstream_for(env, *proxied, tunnel=False).port == 3128


def test_a_tunnel_has_its_own_variable_and_all_proxy_comes_last():
    env = {"HTTPS_PROXY": "https://secure.test", "HTTP_PROXY": "", "ALL_PROXY": "http://any.test"}
    secure, plain = (upstream_for(env, "a.test", 80, tunnel=tunnel) for tunnel in (True, False))
    assert (secure.host, secure.port, secure.uses_tls) == ("secure.test", 443, True)
    assert (plain.host, plain.port, plain.uses_tls) == ("any.test", 80, False)
    assert upstream_for(env | {"NO_PROXY": "*"}, "a.test", 80, tunnel=True) is None


@pytest.mark.parametrize("url", ["socks5h://u:secret@p.test", "http://u:secret@p.test:port", "http://u:secret@"])
def test_a_proxy_that_cannot_be_used_is_named_without_its_password(url):
    with pytest.raises(CrewError, match="ALL_PROXY") as raised:
        upstream_for({"all_proxy": url}, "a.test", 443, tunnel=True)
    assert "Set HTTPS_PROXY" in raised.value.fix and "secret" not in raised.value.with_fix
