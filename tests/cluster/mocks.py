"""An API server and proxies on loopback, which record what reaches them."""

import asyncio
import functools
import json
import ssl
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from kubeplace.cluster import event_loop

# No resolver knows this name. Only the proxies here lead to it.
NAME = "api.cluster.test"
EXEC_VERSION = "client.authentication.k8s.io/v1"


def on_uvloop(test):
    """Run the test on the event loop that the commands use."""

    @functools.wraps(test)
    def run(*arguments, **fixtures):
        event_loop.run(asyncio.wait_for(test(*arguments, **fixtures), 60))

    return run


class Certificate:
    """It has no key identifiers, like those of older EKS clusters."""

    def __init__(self, common_name, issuer=None, *, names=(), is_authority=False, days=1):
        self.key = ec.generate_private_key(ec.SECP256R1())
        self.subject = x509.Name.from_rfc4514_string(f"CN={common_name}")
        issuer, now = issuer or self, datetime.now(UTC)
        builder = x509.CertificateBuilder(
            issuer.subject,
            self.subject,
            self.key.public_key(),
            x509.random_serial_number(),
            now - timedelta(days=2),
            now + timedelta(days=days),
        ).add_extension(x509.BasicConstraints(is_authority, None), critical=True)
        if names:
            proved = [x509.IPAddress(ip_address(n)) if n[0].isdigit() else x509.DNSName(n) for n in names]
            builder = builder.add_extension(x509.SubjectAlternativeName(proved), critical=False)
        pem = serialization.Encoding.PEM
        self.pem = builder.sign(issuer.key, hashes.SHA256()).public_bytes(pem).decode()
        self.key_pem = self.key.private_bytes(
            pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        ).decode()


AUTHORITY = Certificate("kubernetes", is_authority=True)
SERVING = Certificate("kube-apiserver", AUTHORITY, names=["127.0.0.1", NAME])


def serving(folder, certificate=SERVING):
    (folder / "serving.pem").write_text(certificate.pem + certificate.key_pem)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "serving.pem")
    context.load_verify_locations(cadata=AUTHORITY.pem)
    context.verify_mode = ssl.CERT_OPTIONAL
    return context


def refusal(status, retry_after=None):
    headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
    return web.json_response({"message": f"refused with {status}"}, status=status, headers=headers)


class Server:
    """It gives the `answers` in turn, and after them an empty list."""

    def __init__(self, folder, *answers, certificate=SERVING):
        self._folder, self._answers = folder, list(answers)
        self._tls = certificate and serving(folder, certificate)
        self.requests, self.certified = [], []

    async def __aenter__(self):
        self._runner = web.ServerRunner(web.Server(self._answer), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._tls).start()
        self.port = self._runner.addresses[0][1]
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def _answer(self, request):
        self.requests.append(request)
        self.certified.append(bool(request.get_extra_info("peercert")))
        if self._answers:
            return self._answers.pop(0)
        return web.json_response({"metadata": {"resourceVersion": "1"}, "items": []})

    def sent(self, header):
        return [request.headers.get(header) for request in self.requests]

    def kubeconfig(self, user=None, cluster=None, *, host="127.0.0.1", trusted=AUTHORITY):
        (self._folder / "ca.crt").write_text(trusted.pem)
        server = f"{'https' if self._tls else 'http'}://{host}:{self.port}"
        cluster = {"server": server, "certificate-authority": "ca.crt"} | (cluster or {})
        config = {
            "current-context": "mock",
            "contexts": [{"name": "mock", "context": {"cluster": "mock", "user": "mock"}}],
            "clusters": [{"name": "mock", "cluster": cluster}],
            "users": [{"name": "mock", "user": user or {"token": "own"}}],
        }
        (self._folder / "kubeconfig").write_text(json.dumps(config))
        return self._folder / "kubeconfig"


def plugin(folder, script):
    """Return a kubeconfig's user whose exec plugin is this shell script, beside the kubeconfig."""
    (folder / "plugin").write_text(f"#!/bin/sh\ncd {folder}\n{script}\n")
    (folder / "plugin").chmod(0o700)
    return {"exec": {"apiVersion": EXEC_VERSION, "command": "./plugin", "interactiveMode": "Never"}}


def printing(**status):
    credential = {"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": status}
    return f"cat <<END\n{json.dumps(credential)}\nEND"


class Proxy:
    """Whatever host it is `asked` for, it connects to the mock server. `logins` are as they were sent."""

    def __init__(self, scheme, server, tls=None, *, refuses=False):
        self._scheme, self._server, self._tls, self._refuses = scheme, server, tls, refuses
        self.asked, self.logins, self.heads = [], [], ""

    async def __aenter__(self):
        self._listener = await asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=self._tls)
        self.address = f"127.0.0.1:{self._listener.sockets[0].getsockname()[1]}"
        self.url = f"{self._scheme}://{self.address}"
        return self

    async def __aexit__(self, *_):
        self._listener.close()

    async def _serve(self, reader, writer):
        greet = self._socks if self._scheme.startswith("socks") else self._http
        try:
            unread = await greet(reader, writer)
            if not self._refuses:
                server_reader, server_writer = await asyncio.open_connection("127.0.0.1", self._server.port)
                server_writer.write(unread)
                await asyncio.gather(_copy(reader, server_writer), _copy(server_reader, writer))
        finally:
            writer.close()

    async def _http(self, reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        self.heads += head.decode()
        first, *lines = head.decode().split("\r\n")
        self.asked.append(first.split()[1])
        self.logins += [line.split()[-1] for line in lines if line.startswith("Proxy-Authorization")]
        if not first.startswith("CONNECT"):
            return head
        writer.write(b"HTTP/1.1 403 Forbidden\r\n\r\n" if self._refuses else b"HTTP/1.1 200 OK\r\n\r\n")
        return b""

    async def _socks(self, reader, writer):
        async def counted():
            return await reader.readexactly((await reader.readexactly(1))[0])

        assert await reader.readexactly(1) == b"\5"
        if 2 in await counted():
            writer.write(b"\5\2")
            await reader.readexactly(1)
            self.logins.append(f"{(await counted()).decode()}:{(await counted()).decode()}")
            writer.write(b"\1\0")
        else:
            writer.write(b"\5\0")
        is_name = (await reader.readexactly(4))[3] == 3
        host = (await counted()).decode() if is_name else ip_address(await reader.readexactly(4))
        self.asked.append(f"{host}:{int.from_bytes(await reader.readexactly(2))}")
        writer.write(bytes([5, 2 if self._refuses else 0, 0, 1]) + bytes(6))
        return b""


async def _copy(reader, writer):
    try:
        with suppress(OSError, RuntimeError):
            while not reader.at_eof():
                writer.write(await reader.read(2**16))
    finally:
        writer.close()
