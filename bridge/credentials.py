"""The TLS certificate of a bridge that other hosts can reach. It outlives a restart."""

import datetime
import ipaddress
import socket
import ssl
from pathlib import Path

import psutil
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from holeshot.bridge.auth import AccessPolicy
from holeshot.bridge.token_file import load_token, write_private_file
from holeshot.protocol import InputError


def create_tls_access_policy(
    state_directory: Path, certificate: Path | None, key: Path | None, origins: tuple[str, ...]
) -> AccessPolicy:
    if certificate is None:
        if key:
            raise InputError("--key needs --certificate")
        certificate = state_directory / "certificate.pem"
        key = state_directory / "key.pem"
        if not certificate.exists():
            _create_certificate(certificate, key)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certificate, key, password="")
        leaf = x509.load_pem_x509_certificates(certificate.read_bytes())[0]
    except (OSError, ValueError) as error:
        raise InputError(
            f"{certificate} with {key or 'no --key'} is not a PEM certificate and its "
            f"unencrypted key: {error}"
        ) from None
    return AccessPolicy(
        load_token(state_directory), context, leaf.fingerprint(hashes.SHA256()).hex(), origins
    )


def _create_certificate(certificate: Path, key: Path) -> None:
    private_key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "holeshot bridge")])
    names = [x509.DNSName("localhost"), x509.DNSName(socket.gethostname())]
    addresses = [x509.IPAddress(ipaddress.ip_address(address)) for address in list_own_addresses()]
    now = datetime.datetime.now(datetime.UTC)
    signed = (
        x509.CertificateBuilder(name, name, private_key.public_key(), x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=1))
        .not_valid_after(now + datetime.timedelta(days=3650))
        .add_extension(x509.SubjectAlternativeName([*names, *addresses]), critical=False)
        .sign(private_key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    unencrypted = serialization.NoEncryption()
    write_private_file(
        key, private_key.private_bytes(pem, serialization.PrivateFormat.PKCS8, unencrypted)
    )
    write_private_file(certificate, signed.public_bytes(pem))


def list_own_addresses() -> list[str]:
    """Return the IPv4 addresses of the interfaces that are up, loopback last."""
    active_interfaces = {name for name, state in psutil.net_if_stats().items() if state.isup}
    addresses_v4 = [
        address.address
        for name, addresses in psutil.net_if_addrs().items()
        for address in addresses
        if name in active_interfaces and address.family == socket.AF_INET
    ]
    return sorted(addresses_v4, key=lambda address: address.startswith("127."))
