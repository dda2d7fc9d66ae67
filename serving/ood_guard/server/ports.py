"""Finding out, before the JVM starts, whether an address can be used."""

import errno
import socket

from ood_guard.errors import GuardError


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def listen(host: str, port: int, option: str) -> socket.socket:
    """A listening socket, or an error that names the option to change."""
    if ":" in host or "/" in host or not host:
        raise GuardError(f"--host must be a name or an IPv4 address such as 0.0.0.0, not {host!r}.")
    try:
        return socket.create_server((socket.gethostbyname(host), port), backlog=128)
    except (OSError, UnicodeError) as error:
        if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
            cause = f"Port {port} is in use. Stop what listens there, or choose another {option}."
        elif isinstance(error, PermissionError):
            cause = f"This user may not listen on port {port}. Choose a {option} above 1023."
        else:
            cause = f"{host} is not an address of this machine. Use --host 127.0.0.1 or 0.0.0.0."
        raise GuardError(cause) from error
