"""Who calls an aggregated API, by the rules of k8s.io/apiserver's request-header authentication.

kube-apiserver authenticates the user, passes the call on with a client certificate of its own, and names
the user in headers. Its availability check and its discovery come with the same certificate, so nobody
without one is admitted at all.
"""

import logging
import re
import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote
from weakref import WeakKeyDictionary

import msgspec
from aiohttp import web
from msgspec import Raw

from kubeplace.api.names import Json
from kubeplace.cluster.client import Client
from kubeplace.cluster.listening import ServerTls, self_signed
from kubeplace.cluster.watch import Watch

log = logging.getLogger(__name__)

_NAMESPACE, _NAME = "kube-system", "extension-apiserver-authentication"
_PEM = re.compile("-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----")


@dataclass(frozen=True)
class _Settings:
    """What kube-apiserver publishes of its --requestheader flags. The default admits nobody."""

    authorities: frozenset[str] = frozenset()
    allowed_names: tuple[str, ...] = ()
    user_headers: tuple[str, ...] = ()
    uid_headers: tuple[str, ...] = ()
    group_headers: tuple[str, ...] = ()
    extra_prefixes: tuple[str, ...] = ()


def _read_settings(data: dict[str, str]) -> _Settings:
    def listed(key: str) -> tuple[str, ...]:
        text = data.get(f"requestheader-{key}") or "null"
        return tuple(msgspec.json.decode(text, type=list[str] | None) or ())

    authorities = frozenset(_PEM.findall(data.get("requestheader-client-ca-file", "")))
    if not authorities:
        raise ValueError("it has no requestheader-client-ca-file, so the API server cannot aggregate APIs")
    # This raises for a certificate that a handshake could not load either.
    ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_verify_locations(cadata="\n".join(authorities))
    return _Settings(
        authorities,
        listed("allowed-names"),
        listed("username-headers"),
        listed("uid-headers"),
        listed("group-headers"),
        listed("extra-headers-prefix"),
    )


class FrontProxy:
    """Follows what the cluster says of its front proxy, and believes the headers of that proxy alone."""

    def __init__(self, client: Client) -> None:
        self._settings, self._fault = _Settings(), "it has not been found"
        selectors = {"fieldSelector": f"metadata.name={_NAME}"}
        self._watch = Watch(client, "configmaps", self._take, namespace=_NAMESPACE, selectors=selectors)
        # The authorities that each context was loaded with, for as long as a connection uses it.
        self._trusted_by: WeakKeyDictionary[ssl.SSLContext, frozenset[str]] = WeakKeyDictionary()

    @property
    def trouble(self) -> str:
        """Why callers cannot be authenticated as the cluster now wants; empty while all is well."""
        cause = self._watch.trouble or self._fault
        return cause and f"cannot use the ConfigMap {_NAMESPACE}/{_NAME}: {cause}"

    async def run(self) -> None:
        await self._watch.run()

    async def wait_synced(self) -> None:
        await self._watch.synced.wait()

    def tls(self, folder: Path | None) -> ssl.SSLContext:
        """Return a server's context that admits only certificates from the proxy's present authorities.

        It serves the folder's tls.crt and tls.key, or without a folder a certificate that it signs itself.
        """
        return _ProxyTls(folder, lambda: self._settings.authorities, self._trusted_by).context

    def user(self, request: web.BaseRequest) -> Json | None:
        """Return the user, as a SubjectAccessReview names one, or None unless the proxy has named one.

        Each group is a header, so a server needs a `max_headers` above aiohttp's 128 for users with many.
        """
        if not self._is_from_proxy(request):
            return None

        def values(headers: tuple[str, ...]) -> list[str]:
            return [value for header in headers for value in request.headers.getall(header, ()) if value]

        def first(headers: tuple[str, ...]) -> str:
            return next(filter(None, map(request.headers.get, headers)), "")

        settings = self._settings
        extra: dict[str, list[str]] = {}
        for prefix in map(str.lower, settings.extra_prefixes):
            for header, value in request.headers.items():
                if header.lower().startswith(prefix):
                    extra.setdefault(unquote(header.lower().removeprefix(prefix)), []).append(value)
        user = {
            "user": first(settings.user_headers),
            "uid": first(settings.uid_headers),
            "groups": values(settings.group_headers),
            "extra": extra,
        }
        return {key: value for key, value in user.items() if value} if user["user"] else None

    def _is_from_proxy(self, request: web.BaseRequest) -> bool:
        connection, certificate = request.get_extra_info("ssl_object"), request.get_extra_info("peercert")
        if not certificate or connection.context not in self._trusted_by:
            return False
        is_expired = ssl.cert_time_to_seconds(certificate["notAfter"]) < time.time()
        if is_expired or not self._trusted_by[connection.context] <= self._settings.authorities:
            # Only a handshake checks a certificate, so the proxy must connect again.
            if request.transport:
                request.transport.close()
            return False
        names = [value for part in certificate["subject"] for key, value in part if key == "commonName"]
        # As in Go, the last common name counts, and an empty list allows any.
        return not self._settings.allowed_names or ["", *names][-1] in self._settings.allowed_names

    def _take(self, _: str, raw: Raw | None) -> None:
        if raw is None:
            # kube-apiserver writes it again at once. Until then, what it said last holds.
            return
        try:
            self._settings = _read_settings(msgspec.json.decode(raw).get("data") or {})
            self._fault = ""
        except (ValueError, msgspec.DecodeError, ssl.SSLError) as error:
            self._settings, self._fault = _Settings(), str(error)
            log.error("%s", self.trouble)


class _ProxyTls(ServerTls):
    """Each handshake also uses the newest authorities."""

    def __init__(
        self,
        folder: Path | None,
        authorities: Callable[[], frozenset[str]],
        trusted_by: WeakKeyDictionary[ssl.SSLContext, frozenset[str]],
    ) -> None:
        self._authorities, self._trusted_by = authorities, trusted_by
        if folder is None:
            self._names = ()
        super().__init__(folder or Path())

    def _load(self) -> ssl.SSLContext:
        context = super()._load() if self._files else self_signed()[0]
        self._trusted_by[context] = self._authorities()
        for authority in self._authorities():
            context.load_verify_locations(cadata=authority)
        context.verify_mode = ssl.CERT_REQUIRED
        # Go trusts an intermediate authority without its root.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        # A resumed session would outlive the authority that admitted it.
        context.minimum_version, context.num_tickets = ssl.TLSVersion.TLSv1_3, 0
        return context

    def _handshake(self, connection: ssl.SSLObject | ssl.SSLSocket, *arguments: object) -> None:
        if self._trusted_by[self._current] != self._authorities():
            try:
                self._current = self._load()
            except OSError as error:
                log.warning("cannot load the front proxy's new authorities: %s", error)
        super()._handshake(connection, *arguments)
