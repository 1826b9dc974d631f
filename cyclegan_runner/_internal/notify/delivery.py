"""What the channels share: a POST with bounded retries, and fitting text to a limit."""

import contextlib
import time
from typing import Any

import requests

ATTEMPTS = 4
PATIENCE_SECONDS = 120  # The longest that one message waits, in all, for a service that asks it to.
TIMEOUT_SECONDS = (5, 20)  # To connect, and to answer.


class DeliveryError(Exception):
    """A message was not delivered. The text may hold a secret."""


def post(url: str, **arguments: Any) -> requests.Response:
    """POSTs, and tries again after outages and rate limits. Returns the first other answer, even a refusal."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    for attempt in range(ATTEMPTS):
        wait = 2.0**attempt
        try:
            response = requests.post(url, timeout=TIMEOUT_SECONDS, **arguments)
        except requests.ReadTimeout:
            # It has probably arrived, and a second try would send it twice.
            raise DeliveryError(f"no answer within {TIMEOUT_SECONDS[1]} s") from None
        except requests.RequestException as error:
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
