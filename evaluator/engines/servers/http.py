"""The one way to a server: its address, its key, and trying again after faults that pass."""

import logging
import os
import re
import time
from collections.abc import Callable, Mapping
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx
from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt, wait_random_exponential

from evaluator.errors import InputError, RunError
from evaluator.settings import API_KEY, HIDDEN

log = logging.getLogger(__name__)

LONGEST_PAUSE, ATTEMPTS_ON_A_REPLICA = 600, 4
TIMEOUT, LISTING_TIMEOUT, CONNECTING_TIMEOUT = 600, 20, 10  # seconds
TIMED_OUT = "ReadTimeout"
ABOUT_THE_KEY = re.compile(r"(?i)api.?key|subscription key")
ORDINARY = re.compile(r".{,5}|[A-Za-z]{,11}|[\d.,]{,11}")  # a short text, a word or a number
Answer = TypeVar("Answer")
Headers = Mapping[str, str] | None


class ServerFault(RunError):
    """A request that failed. It has no `status` if no answer came, and `text` is the answer without our secrets."""

    def __init__(self, address: str, status: int | None, text: str, retry_after: str = "", said: str = "") -> None:
        self.status, self.text, self.retry_after = status, text, retry_after
        said = said or (f"answered {status}" if status else "gave no answer")
        advice = f" Set {API_KEY} to its key, or give the --header that it wants." * (status == 403 or self.blames_key)
        super().__init__(f"{address} {said}: {text[:300]}{advice}")

    @property
    def passes(self) -> bool:
        """Whether the same request may work later. An account that has run out of money gets a 429 too."""
        return self.is_down or (self.status in (408, 429) and "insufficient_quota" not in self.text)

    @property
    def is_down(self) -> bool:
        return self.status is None or self.status >= 500

    @property
    def blames_key(self) -> bool:
        """Gemini answers a wrong key with a 400."""
        return self.status == 401 or (self.status in (400, 403) and bool(ABOUT_THE_KEY.search(self.text)))


def api_addresses(url: str) -> list[str]:
    """Return the addresses under which a server may have the routes of OpenAI's API, in the order to try them.

    A path is taken as given. One that names no version may also be the front of a server that has them under /v1.
    """
    parts = urlsplit(url)
    path = parts.path.rstrip("/").removesuffix("/chat/completions")
    paths = [path] if re.search(r"/v\d", path) else [path, f"{path}/v1"] if parts.path.strip("/") else ["/v1"]
    return [parts._replace(path=each).geturl() for each in paths]


def route(api: str, name: str) -> str:
    """Put a route's name between an address and its query."""
    front, mark, query = api.partition("?")
    return f"{front}/{name}{mark}{query}"


class Connection:
    """Several threads may use it at once. To `one_of_several` replicas, it gives up sooner."""

    def __init__(self, url: str, attempts: int, one_of_several: bool = False, headers: Headers = None) -> None:
        self.attempts, self.one_of_several, self.url = attempts, one_of_several, httpx.URL(url)
        self.apis, self.root = api_addresses(url), url.partition("?")[0].rstrip("/").removesuffix("/v1")
        self.api = self.apis[0]
        key = os.environ.get(API_KEY, "").strip()
        if not (key.isascii() and key.isprintable()):  # httpx would quote it in its own error
            raise InputError(f"{API_KEY} holds characters that an HTTP header cannot")
        self.headers = {name.lower(): value.strip() for name, value in (headers or {}).items()}
        # A server may quote "Bearer abc" whole, or just its last word.
        secrets = {part for value in (key, *self.headers.values()) if value for part in (value, value.split()[-1])}
        self.secrets = sorted(secrets, key=len, reverse=True)
        self.http = httpx.Client(
            headers=({"authorization": f"Bearer {key}"} if key else {}) | self.headers,
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=None),  # --concurrency bounds them
            follow_redirects=True,
            event_hooks={"request": [self._keep_headers_home]},
        )

    def send(self, address: str, body: dict[str, Any] | None = None) -> Any:
        """Make one attempt, and return the answer's JSON."""
        timeout = httpx.Timeout(TIMEOUT if body else LISTING_TIMEOUT, connect=CONNECTING_TIMEOUT)
        try:
            response = self.http.request("POST" if body else "GET", address, json=body, timeout=timeout)
        except httpx.RequestError as error:
            raise ServerFault(address, None, type(error).__name__) from None
        if not response.is_success:
            text = self.masked_error(response.text)
            raise ServerFault(address, response.status_code, text, response.headers.get("retry-after", "").strip())
        try:
            return response.json()
        except ValueError:
            return None  # which is no answer of any route, so each caller says what it had expected

    def masked(self, value: Any) -> Any:
        """Hide our secrets in the texts of a JSON value, but for those that a model could well say by itself."""
        if isinstance(value, str):
            for secret in self.secrets:
                if secret in value and not ORDINARY.fullmatch(secret):
                    value = value.replace(secret, HIDDEN)
        elif self.secrets and isinstance(value, dict):
            return {name: self.masked(each) for name, each in value.items()}
        elif self.secrets and isinstance(value, list):
            return list(map(self.masked, value))
        return value

    def masked_error(self, text: str) -> str:
        """Put an error on one line, and hide even an ordinary word in it that is a secret."""
        text = self.masked(text.replace("\\/", "/"))
        for secret in self.secrets:
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", HIDDEN, text)
        return " ".join(text.split())

    def _keep_headers_home(self, request: httpx.Request) -> None:
        """httpx takes the key to no other host after a redirect, but it would take any other header."""
        ours, target = self.url, request.url
        if (target.host, target.port) != (ours.host, ours.port) or target.scheme not in (ours.scheme, "https"):
            for name in self.headers:
                request.headers.pop(name, None)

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
