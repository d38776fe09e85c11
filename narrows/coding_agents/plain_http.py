"""Makes one GET request with the standard library, which a passing call can afford to import once a minute."""

import json
import ssl
import threading
import urllib.request
from queue import Empty, SimpleQueue


def get(url: str, token: str, seconds: float) -> bytes:
    """Return the body of a 200 response. Raise OSError for any other, or if the whole request takes over `seconds`."""
    results: SimpleQueue[bytes | OSError] = SimpleQueue()

    def request() -> None:
        try:
            results.put(_get(url, token))
        except Exception as error:
            results.put(OSError(str(getattr(error, "reason", error))))

    # A socket's timeout covers neither a slow name lookup nor an answer that trickles.
    threading.Thread(target=request, daemon=True).start()
    try:
        result = results.get(timeout=seconds)
    except Empty:
        raise TimeoutError(f"no answer came in {seconds:g} s") from None
    if isinstance(result, OSError):
        raise result
    return result


def _get(url: str, token: str) -> bytes:
    if not url.startswith(("http://", "https://")):
        raise OSError("the address must begin with http:// or https://")
    if not (token.isascii() and token.isprintable()):
        raise OSError("the token must be on one line")
    # It has no handler for redirects, which would take the token to another address.
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.ProxyHandler())
    opener.add_handler(urllib.request.HTTPHandler())
    if url.startswith("https://"):
        opener.add_handler(urllib.request.HTTPSHandler(context=_tls_context()))
    with opener.open(urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"})) as response:
        body: bytes = response.read()
        if response.status == 200:
            return body
        is_problem = response.headers.get_content_type() == "application/problem+json"
        raise OSError(json.loads(body)["detail"] if is_problem else f"it answered {response.status}")


def _tls_context() -> ssl.SSLContext:
    """Return a context that trusts what httpx does, since some builds of Python come with no certificates."""
    import certifi

    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    return context
