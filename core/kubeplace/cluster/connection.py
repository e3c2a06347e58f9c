"""The way to an API server: its address, its proxy, whom to trust, and whom to act as."""

import ssl
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import aiohttp_socks
from kubernetes.aio.client import Configuration
from kubernetes.aio.config import load_incluster_config
from yarl import URL

from kubeplace.api.names import Json
from kubeplace.cluster.impersonation import Impersonation
from kubeplace.cluster.kubeconfig import Loader, locate
from kubeplace.cluster.proxies import SOCKS_SCHEMES, proxy_for
from kubeplace.cluster.trust import trusting
from kubeplace.placement.errors import InputError

# What a session raises when the server has not answered.
NO_ANSWER = (
    aiohttp.ClientError,
    TimeoutError,
    aiohttp_socks.ProxyError,
    aiohttp_socks.ProxyConnectionError,
    aiohttp_socks.ProxyTimeoutError,
)
_SOCKS_PORT = 1080


@dataclass(frozen=True)
class Connection:
    configuration: Configuration
    tls: ssl.SSLContext
    proxy: URL | None
    impersonation: list[tuple[str, str]]
    # A pod's service account has no context.
    context: str | None
    namespace: str

    @property
    def server(self) -> str:
        return self.configuration.host.rstrip("/")

    def __str__(self) -> str:
        return f"{self.server} through the proxy {self.proxy.origin()}" if self.proxy else self.server

    async def authorization(self) -> str | None:
        token = await self.configuration.get_api_key_with_prefix("BearerToken")
        # A token's file often ends in a newline.
        return token.strip() if token else None

    def with_token(self, token: str) -> "Connection":
        """Return the same way for the holder of a token, with none of this one's credentials."""
        own, bare = self.configuration, Configuration()
        bare.host, bare.api_key = own.host, {"BearerToken": f"Bearer {token}"}
        bare.ssl_ca_cert, bare.tls_server_name = own.ssl_ca_cert, own.tls_server_name
        bare.verify_ssl = own.verify_ssl
        return Connection(bare, _tls(bare), self.proxy, [], None, "default")

    def session(self, authorization: str | None = None) -> aiohttp.ClientSession:
        """Return a new session, with no limit on connections, since watches hold theirs."""

        # aiohttp would show a session's own headers to a proxy, in the clear.
        async def identify(
            request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
        ) -> aiohttp.ClientResponse:
            request.headers.extend(self.impersonation)
            if authorization and _origin(request.url) == _origin(URL(self.server)):
                request.headers["Authorization"] = authorization
            try:
                return await send(request)
            except aiohttp.ClientHttpProxyError as error:  # its text has the proxy's password
                raise aiohttp.ClientConnectionError(
                    f"the proxy said {error.status} {error.message}"
                ) from None

        proxy = self.proxy
        if proxy and proxy.scheme in SOCKS_SCHEMES:
            port = proxy.port or _SOCKS_PORT
            connector: aiohttp.TCPConnector = aiohttp_socks.ProxyConnector(
                proxy.host or "",
                port,
                username=proxy.user,
                password=proxy.password,
                rdns=True,
                limit=0,
                ssl=self.tls,
            )
            proxy = None
        else:
            connector = aiohttp.TCPConnector(limit=0, ssl=self.tls)
        return aiohttp.ClientSession(
            connector=connector,
            proxy=proxy,
            headers={"User-Agent": "kubeplace"},
            middlewares=[identify],
            read_bufsize=2**20,
        )


async def load(kubeconfig: Path | None, context: str | None, flags: Impersonation) -> Connection:
    """Return the connection that kubectl would make. An exec plugin is run for its credentials."""
    location, configuration = locate(kubeconfig), Configuration()
    user: Json = {}
    chosen: Json = {}
    try:
        if location:
            loader = Loader(location, context)
            await loader.load_and_set(configuration)  # type: ignore[no-untyped-call]
            user, chosen = loader.user, loader.current_context
        else:
            load_incluster_config(configuration)  # type: ignore[no-untyped-call]
        server, tls, impersonation = URL(configuration.host), _tls(configuration), flags.over(user)
    except Exception as error:  # the loader lets YAML, type and key errors through
        source = f"kubeconfig {location}" if location else "the pod's service account"
        raise InputError(f"cannot use {source}: {' '.join(str(error).split())}") from None
    return Connection(
        configuration,
        tls,
        proxy_for(server, str(configuration.proxy or "")),
        impersonation.headers(),
        chosen.get("name"),
        str(chosen.get("context", {}).get("namespace") or "default"),
    )


def _tls(configuration: Configuration) -> ssl.SSLContext:
    context = trusting(configuration.ssl_ca_cert, configuration.tls_server_name)
    if configuration.cert_file:
        context.load_cert_chain(configuration.cert_file, configuration.key_file)
    if not configuration.verify_ssl:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


def _origin(url: URL) -> tuple[str, str | None, int | None]:
    return url.scheme, url.host, url.port
