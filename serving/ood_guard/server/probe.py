"""A real prediction, sent through the same port and queue as any client's."""

import io
from http.client import HTTPConnection, HTTPException

from PIL import Image

from ood_guard.server.settings import PROBE_HEADER, ServerSettings


class Probe:
    def __init__(self, settings: ServerSettings, model: str, secret: str) -> None:
        self._address = (settings.local_host, settings.port)
        # The handler sees only the header, and the access log only the address.
        self._path = f"/predictions/{model}?probe={secret}"
        self._headers = {PROBE_HEADER: secret, "Content-Type": "image/png"}
        file = io.BytesIO()
        Image.radial_gradient("L").resize((32, 32)).save(file, "PNG")
        self._image = file.getvalue()

    def succeeds(self, timeout: float) -> bool:
        connection = HTTPConnection(*self._address, timeout=timeout)
        try:
            connection.request("POST", self._path, self._image, self._headers)
            return connection.getresponse().status == 200
        except OSError, HTTPException:
            return False
        finally:
            connection.close()
