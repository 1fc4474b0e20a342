"""A program that makes one launch's authority, and with it one certificate for the hosts that are its arguments.

It prints them as JSON, with the certificate's key. The authority's key ends with this process, so nothing else can
ever be signed with it. It runs apart from the keeper because `cryptography` would add 12 MB to each one for good.
"""

import datetime
import ipaddress
import json
import os
import sys

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

_PEM = serialization.Encoding.PEM
_USES = (
    "digital_signature", "content_commitment", "key_encipherment", "data_encipherment", "key_agreement",
    "key_cert_sign", "crl_sign", "encipher_only", "decipher_only",
)  # fmt: skip
_EVERY_ADDRESS = ("0.0.0.0/0", "::/0")


def make(hosts: list[str]) -> dict[str, str]:
    signer, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    issuer, now = _named(f"crew launch {os.urandom(8).hex()}"), datetime.datetime.now(datetime.UTC)
    names = list(map(_general_name, hosts))

    def begin(subject: x509.Name, public: ec.EllipticCurvePublicKey, use: str) -> x509.CertificateBuilder:
        since, until = now - datetime.timedelta(days=1), now + datetime.timedelta(days=365)
        return (
            x509.CertificateBuilder(issuer, subject, public, x509.random_serial_number(), since, until)
            .add_extension(x509.KeyUsage(**{name: name == use for name in _USES}), critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
        )

    authority = (
        begin(issuer, signer.public_key(), "key_cert_sign")
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_only_for(names), critical=True)
    )
    certificate = (
        begin(_named("crew keeper"), key.public_key(), "digital_signature")
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
    )
    return {
        "authority": authority.sign(signer, hashes.SHA256()).public_bytes(_PEM).decode(),
        "certificate": certificate.sign(signer, hashes.SHA256()).public_bytes(_PEM).decode(),
        "key": key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode(),
    }


def _named(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _only_for(names: list[x509.GeneralName]) -> x509.NameConstraints:
    """A kind of name that the constraints don't mention would be free, so both kinds are always there."""
    domains = sorted({name.value.removeprefix("*.") for name in names if isinstance(name, x509.DNSName)})
    addresses = [x509.IPAddress(ipaddress.ip_network(name.value)) for name in names if isinstance(name, x509.IPAddress)]
    excluded = None if addresses else [x509.IPAddress(ipaddress.ip_network(block)) for block in _EVERY_ADDRESS]
    return x509.NameConstraints([*map(x509.DNSName, domains or ["invalid"]), *addresses], excluded)


if __name__ == "__main__":
    json.dump(make(sys.argv[1:]), sys.stdout)
