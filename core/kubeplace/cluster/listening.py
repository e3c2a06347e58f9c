"""Listening sockets: on loopback, or with TLS."""

import ipaddress
import logging
import ssl
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from aiohttp import web

from kubeplace.placement.errors import InputError

log = logging.getLogger(__name__)


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


async def listen(runner: web.AppRunner, host: str, port: int, tls: ssl.SSLContext | None) -> None:
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port, ssl_context=tls).start()
    except OSError as error:
        raise InputError(f"cannot listen on {host}:{port}: {error.strerror}") from None


class MutualTls:
    """From a folder with tls.crt, tls.key and ca.crt. Each handshake uses the newest set that loads."""

    def __init__(self, folder: Path) -> None:
        self._files = [folder / name for name in ("tls.crt", "tls.key", "ca.crt")]
        try:
            self._loaded = [file.read_bytes() for file in self._files]
            self.context = self._current = self._load()
        except OSError as error:
            raise InputError(f"cannot use tls.crt, tls.key and ca.crt in {folder}: {error}") from None
        self.context.sni_callback = self._handshake

    def _load(self) -> ssl.SSLContext:
        certificate, key, authority = self._files
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        context.load_verify_locations(authority)
        context.verify_mode = ssl.CERT_REQUIRED
        # A resumed session would outlive the authority that admitted it.
        context.minimum_version, context.num_tickets = ssl.TLSVersion.TLSv1_3, 0
        return context

    def _handshake(self, connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        try:
            if (contents := [file.read_bytes() for file in self._files]) != self._loaded:
                self._loaded = contents
                self._current = self._load()
                log.info("reloaded the certificates")
        except OSError as error:
            log.warning("keeping the former certificates: %s", error)
        connection.context = self._current


def self_signed() -> ssl.SSLContext:
    """Keeps a caller's token from being read on the way. It proves nothing about the server."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=kubeplace"),
        datetime.now(UTC),
    )
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), now - timedelta(1), now + timedelta(3650)
    )
    pem = serialization.Encoding.PEM
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
        file.write(builder.sign(key, hashes.SHA256()).public_bytes(pem))
        context.load_cert_chain(file.name)
    return context
