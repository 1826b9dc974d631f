"""What the channels share: a POST with bounded retries, and fitting text to a limit."""

import contextlib
import os
import time
import urllib.request
from typing import Any
from urllib.parse import urlsplit

import requests

from cyclegan_runner._internal.ground.log.secrets import setting

ATTEMPTS = 4
PATIENCE_SECONDS = 120  # The longest that one message waits, in all, for a service that asks it to.
TIMEOUT_SECONDS = (5, 20)  # To connect, and to answer.


class DeliveryError(Exception):
    """A message was not delivered. The text may hold a secret."""


def post(url: str, proxy: str = "", **arguments: Any) -> requests.Response:
    """POSTs, and tries again after outages and rate limits. Returns the first other answer, even a refusal."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    for attempt in range(ATTEMPTS):
        wait = 2.0**attempt
        try:
            response = requests.post(url, timeout=TIMEOUT_SECONDS, proxies=proxies_for(url, proxy), **arguments)
        except requests.ReadTimeout:
            # It has probably arrived, and a second try would send it twice.
            raise DeliveryError(f"no answer within {TIMEOUT_SECONDS[1]} s") from None
        except (requests.RequestException, ValueError) as error:  # The second is for a proxy's malformed address.
            problem = f"cannot reach the server ({type(error).__name__})"
        else:
            if response.status_code != 429 and response.status_code < 500:
                return response
            problem = f"HTTP {response.status_code}"
            wait = _retry_after(response) or wait
        if attempt + 1 == ATTEMPTS or time.monotonic() + wait > deadline:
            break
        time.sleep(wait)
    raise DeliveryError(f"{problem}; gave up after attempt {attempt + 1}")


def proxies_for(url: str, proxy: str = "") -> dict[str, str]:
    """`proxy`, or else the one that the usual variables name in `.env`. Requests finds the environment's by itself."""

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
