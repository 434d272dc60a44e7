"""Broker addresses, credentials and TLS certificates."""

import socket
import ssl
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from rules.errors import UserError

DEFAULT_BROKER = "mqtt://127.0.0.1:1883"

# Without it, Nagle's algorithm and delayed acknowledgements add 40 ms or more to each round trip.
NO_DELAY = (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


@dataclass(frozen=True)
class Address:
    """Prints without its credentials, so it is safe to log."""

    host: str
    port: int
    username: str | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)
    tls: ssl.SSLContext | None = field(default=None, repr=False)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'mqtts' if self.tls else 'mqtt'}://{host}:{self.port}"


class Certificates(NamedTuple):
    """PEM files. Without `ca_file`, the system's certificate authorities verify the broker."""

    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None

    def create_context(self) -> ssl.SSLContext:
        """The context always verifies the broker's certificate and name."""
        source = f"ca_file {self.ca_file}"
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
            if self.cert_file or self.key_file:
                source = f"cert_file {self.cert_file} with key_file {self.key_file}"
                # The empty passphrase keeps OpenSSL from asking for one at the terminal.
                context.load_cert_chain(self.cert_file or "", self.key_file, password="")
        except OSError as error:
            raise UserError(f"{source}: {error.strerror}; give readable, unencrypted PEM files") from None
        return context


_NO_CERTIFICATES = Certificates()


def parse_address(
    url: str,
    username: str | None = None,
    password: str | None = None,
    certificates: Certificates = _NO_CERTIFICATES,
) -> Address:
    """Read `[mqtt[s]://][USER[:PASSWORD]@]HOST[:PORT]`. Credentials in the URL override `username` and `password`.

    >>> str(parse_address("mqtt://robot:secret@127.0.0.1"))
    'mqtt://127.0.0.1:1883'
    """
    # The message never quotes the URL: in a malformed one, any part may be the password.
    syntax_error = UserError(
        "broker: write the address as mqtt://HOST:PORT or mqtt://USER:PASSWORD@HOST:PORT (mqtts for TLS), "
        "with any of / ? # in the password percent-encoded"
    )
    try:
        parts = urlsplit(url if "://" in url else f"mqtt://{url}")
        host, port = parts.hostname or "", parts.port
        host.encode("idna")
    except ValueError:
        raise syntax_error from None
    if (
        parts.scheme not in ("mqtt", "mqtts")
        or not host
        or port == 0
        or parts.path.strip("/")
        or parts.query
        or parts.fragment
    ):
        raise syntax_error
    username = unquote(parts.username) if parts.username else username
    password = unquote(parts.password) if parts.password else password
    if password and not username:
        raise UserError("broker: a password needs a user name; set `username` as well")
    if parts.scheme == "mqtts":
        return Address(host, port or 8883, username, password, certificates.create_context())
    if any(certificates):
        raise UserError("broker: certificates are set, but mqtt:// does not encrypt; write mqtts://")
    return Address(host, port or 1883, username, password)
