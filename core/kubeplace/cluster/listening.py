"""Listening sockets: on loopback, or with TLS."""

import ipaddress
import logging
import ssl
import subprocess
import sys
import tempfile
from pathlib import Path

from aiohttp import web

from kubeplace.placement.errors import InputError

log = logging.getLogger(__name__)

CERTIFICATE = b"-----BEGIN CERTIFICATE-----"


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


class ServerTls:
    """From a folder with tls.crt and tls.key. Each handshake uses the newest set that loads."""

    _names: tuple[str, ...] = ("tls.crt", "tls.key")

    def __init__(self, folder: Path) -> None:
        self._files = [folder / name for name in self._names]
        try:
            self._loaded = [file.read_bytes() for file in self._files]
            self.context = self._current = self._load()
        except OSError as error:
            listed = f"{', '.join(self._names[:-1])} and {self._names[-1]}"
            raise InputError(f"cannot use {listed} in {folder}: {error}") from None
        self.context.sni_callback = self._handshake

    def _load(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self._files[0], self._files[1])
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


class MutualTls(ServerTls):
    """Admits only clients with a certificate from the folder's ca.crt."""

    _names = (*ServerTls._names, "ca.crt")

    def _load(self) -> ssl.SSLContext:
        context = super()._load()
        context.load_verify_locations(self._files[2])
        context.verify_mode = ssl.CERT_REQUIRED
        # A resumed session would outlive the authority that admitted it.
        context.minimum_version, context.num_tickets = ssl.TLSVersion.TLSv1_3, 0
        return context


def self_signed(*hosts: str) -> tuple[ssl.SSLContext, bytes]:
    """With its certificate. To a caller who does not have that, it proves nothing about the server."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile() as file:
        # In a process of its own: the library would cost each node's agent 9 MB for good.
        subprocess.run(
            [sys.executable, "-P", "-m", "kubeplace.cluster.certificate", *hosts], stdout=file, check=True
        )
        context.load_cert_chain(file.name)
        return context, b"".join(Path(file.name).read_bytes().partition(CERTIFICATE)[1:])
