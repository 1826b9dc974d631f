"""What the channels share: a POST with bounded retries, and fitting text to a limit."""

import contextlib
import os
import urllib.request
from typing import Any
from urllib.parse import urlsplit

import requests
import tenacity

from cyclegan_runner._internal.ground.log.secrets import setting

ATTEMPTS = 4
PATIENCE_SECONDS = 120  # The longest that one message waits, in all, for a service that asks it to.
TIMEOUT_SECONDS = (5, 20)  # To connect, and to answer.


class DeliveryError(Exception):
    """A message was not delivered. The text may hold a secret."""


class _OutageError(DeliveryError):
    """The service is down, or asks us to wait. Another try may work."""

    retry_after = 0.0


def post(url: str, proxy: str = "", **arguments: Any) -> requests.Response:
    """POSTs, and tries again after outages and rate limits. Returns the first other answer, even a refusal."""
    tries = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(_OutageError),
        wait=lambda state: state.outcome.exception().retry_after or 2 ** (state.attempt_number - 1),  # type: ignore[union-attr]
        stop=tenacity.stop_after_attempt(ATTEMPTS) | tenacity.stop_before_delay(PATIENCE_SECONDS),
        reraise=True,
    )
    try:
        return tries(_post_once, url, proxy, arguments)
    except _OutageError as error:
        raise DeliveryError(f"{error}; gave up after attempt {tries.statistics['attempt_number']}") from None


def _post_once(url: str, proxy: str, arguments: dict[str, Any]) -> requests.Response:
    try:
        response = requests.post(url, timeout=TIMEOUT_SECONDS, proxies=proxies_for(url, proxy), **arguments)
    except requests.ReadTimeout:  # The message has probably arrived, and a second try would send it twice.
        raise DeliveryError(f"no answer within {TIMEOUT_SECONDS[1]} s") from None
    except (requests.RequestException, ValueError) as error:  # A ValueError comes from a proxy's malformed address.
        raise _OutageError(f"cannot reach the server ({type(error).__name__})") from None
    if response.status_code == 429 or response.status_code >= 500:
        (outage := _OutageError(f"HTTP {response.status_code}")).retry_after = _retry_after(response)
        raise outage
    return response


def proxies_for(url: str, proxy: str = "") -> dict[str, str]:
    """Returns the `proxies` argument of Requests for this URL.

    It holds `proxy`, or else what HTTPS_PROXY and the like say in `.env`. Requests reads the real environment itself.
    """

    def usual(kind: str) -> str:
        name = f"{kind}_proxy"
        return "" if {name, name.upper()} & os.environ.keys() else setting(name) or setting(name.upper())

    address = urlsplit(url)
    if not proxy and not urllib.request.proxy_bypass_environment(address.netloc, {"no": usual("no")}):  # type: ignore[attr-defined]
        proxy = usual(address.scheme) or usual("all")
    return {address.scheme: proxy} if proxy else {}


def shorten(text: str, limit: int) -> str:
    """Cuts text to `limit` UTF-16 units. The cut is near the start, since a traceback's end matters most."""
    units = text.encode("utf-16-le", errors="replace")
    if len(units) > 2 * limit:
        gap = "\n…\n".encode("utf-16-le")
        head = limit // 4 * 2
        units = units[:head] + gap + units[head + len(gap) - 2 * limit :]
    return units.decode("utf-16-le", errors="ignore")


def _retry_after(response: requests.Response) -> float:
    with contextlib.suppress(ValueError, LookupError, TypeError):
        return max(0.0, float(response.headers.get("Retry-After") or response.json()["parameters"]["retry_after"]))
    return 0
