"""The one way to a server: its address, its key, and trying again after faults that pass."""

import logging
import os
import re
import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx
from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt, wait_random_exponential

from evaluator.errors import InputError, RunError
from evaluator.settings import API_KEY

log = logging.getLogger(__name__)

LONGEST_PAUSE, ATTEMPTS_ON_A_REPLICA = 600, 4
TIMEOUT, LISTING_TIMEOUT, CONNECTING_TIMEOUT = 600, 20, 10  # seconds
TIMED_OUT = "ReadTimeout"
Answer = TypeVar("Answer")


class ServerFault(RunError):
    """A request that failed. It has no `status` if no answer came, and `text` is the answer without our key."""

    def __init__(self, address: str, status: int | None, text: str, retry_after: str = "") -> None:
        advice = f" Set {API_KEY} to its key." if status in (401, 403) else ""
        super().__init__(f"{address} {f'answered {status}' if status else 'gave no answer'}: {text[:300]}{advice}")
        self.status, self.text, self.retry_after = status, text, retry_after

    @property
    def passes(self) -> bool:
        """Whether the same request may work later. An account that has run out of money gets a 429 too."""
        return self.is_down or (self.status in (408, 429) and "insufficient_quota" not in self.text)

    @property
    def is_down(self) -> bool:
        return self.status is None or self.status >= 500


def api_address(url: str) -> str:
    """Return the address under which a server has the routes of OpenAI's API, however much of it was typed."""
    url = url.rstrip("/").removesuffix("/chat/completions")
    return url if re.search(r"/v\d", urlsplit(url).path) else f"{url}/v1"


class Connection:
    """Several threads may use it at once. To `one_of_several` replicas, it gives up sooner."""

    def __init__(self, url: str, attempts: int, one_of_several: bool = False) -> None:
        self.one_of_several = one_of_several
        self.api, self.root = api_address(url), url.rstrip("/").removesuffix("/v1")
        self.attempts, self.key = attempts, os.environ.get(API_KEY, "").strip()
        if not (self.key.isascii() and self.key.isprintable()):  # httpx would quote it in its own error
            raise InputError(f"{API_KEY} holds characters that an HTTP header cannot")
        self.http = httpx.Client(
            headers={"Authorization": f"Bearer {self.key}"} if self.key else {},
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=None),  # --concurrency bounds them
            follow_redirects=True,  # httpx takes the key to no other host
        )

    def send(self, address: str, body: dict[str, Any] | None = None) -> Any:
        """Make one attempt, and return the answer's JSON."""
        timeout = httpx.Timeout(TIMEOUT if body else LISTING_TIMEOUT, connect=CONNECTING_TIMEOUT)
        try:
            response = self.http.request("POST" if body else "GET", address, json=body, timeout=timeout)
        except httpx.RequestError as error:
            raise ServerFault(address, None, type(error).__name__) from None
        if not response.is_success:
            text = " ".join((response.text.replace(self.key, "***") if self.key else response.text).split())
            raise ServerFault(address, response.status_code, text, response.headers.get("retry-after", "").strip())
        try:
            return response.json()
        except ValueError:
            return None  # which is no answer of any route, so each caller says what it had expected

    def persisting(self, attempt: Callable[[], Answer]) -> Answer:
        """Repeat an attempt for as long as its faults may pass."""
        attempts = stop_after_attempt(
            min(self.attempts, ATTEMPTS_ON_A_REPLICA) if self.one_of_several else self.attempts
        )
        return Retrying(retry=retry_if_exception(self._may_pass), stop=attempts, wait=_pause, reraise=True)(attempt)

    def _may_pass(self, error: BaseException) -> bool:
        if not isinstance(error, ServerFault) or (error.text == TIMED_OUT and self.one_of_several):
            return False
        if error.text == TIMED_OUT:
            log.warning("%s", error)
        return error.passes


def _pause(state: RetryCallState) -> float:
    """Wait as long as the server asks in `Retry-After`, which is seconds or a date, and otherwise back off."""
    asked = getattr(state.outcome and state.outcome.exception(), "retry_after", "")
    try:
        seconds = float(asked) if asked[:1].isdigit() else parsedate_to_datetime(asked).timestamp() - time.time()
    except ValueError:
        return wait_random_exponential(multiplier=1)(state)
    if seconds > LONGEST_PAUSE:
        raise RunError(f"the server asks for a pause of {seconds:,.0f} s: run the same command again after that")
    if seconds >= 5:
        log.info("the server asks for a pause of %.0f s", seconds)
    return max(0.0, seconds)
