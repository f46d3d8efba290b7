"""Downloads over HTTP and HTTPS."""

import re
import ssl
from pathlib import Path
from urllib.parse import quote

from howfar.runtime.extras import import_extra
from howfar.tables.sources.credentials import redact_credentials

_TIMEOUT_SECONDS = 60
_URL = re.compile(
    r"(?P<scheme>\w+://)(?:[^/?#]*@)?(?P<location>(?:\[[\w:.]+]|[^/?#:@]+)(?::\d*)?(?P<path>/[^?#]*)?)([?#].*)?",
    re.DOTALL,
)
_SUFFIXES = re.compile(r"(\.[A-Za-z0-9]{1,10}){0,2}\Z")


def format_name(url: str) -> str:
    """Return `url` without its user information and its query string, which may contain a token."""
    if not (match := _URL.fullmatch(url)):
        raise ValueError("The URL has no valid host and port. Percent-encode / ? and # in a password.")
    return match["scheme"].lower() + match["location"]


def download_url(url: str, directory: Path) -> str:
    """Download one file into `directory` with one request, and return its path."""
    name = format_name(url)
    fsspec, aiohttp = (import_extra(module, "remote", f"Reading {name}") for module in ("fsspec", "aiohttp"))
    path = directory / f"download{_SUFFIXES.search(name)[0]}"  # type: ignore[index]
    # By default, aiohttp limits a whole download to five minutes, and ignores HTTPS_PROXY.
    timeout = aiohttp.ClientTimeout(sock_connect=_TIMEOUT_SECONDS, sock_read=_TIMEOUT_SECONDS)
    settings = {"timeout": timeout, "trust_env": True}
    # Normalizing the escapes of a signed URL would invalidate its signature.
    filesystem = fsspec.filesystem("https", encoded=True, client_kwargs=settings, skip_instance_cache=True)
    # The default context of aiohttp reads SSL_CERT_FILE only when that module is imported.
    tls_context = ssl.create_default_context()
    try:
        filesystem.get_file(quote(url, safe="%/:?#[]@!$&'()*+,;="), str(path), ssl=tls_context)
        return str(path)
    except FileNotFoundError:
        failure: OSError = FileNotFoundError(f"{name} was not found (HTTP 404).")
    except aiohttp.TooManyRedirects:
        failure = ConnectionError(f"Cannot download {name}: too many redirects.")
    except aiohttp.ClientResponseError as error:
        error_type = PermissionError if error.status in (401, 403) else ConnectionError
        failure = error_type(
            f"Cannot download {name}: HTTP {error.status} {error.message[:100]}".rstrip() + "."
        )
    except TimeoutError:
        failure = TimeoutError(f"Cannot download {name}: no response for {_TIMEOUT_SECONDS} seconds.")
    except (aiohttp.ClientError, ValueError) as error:
        detail = "the URL is invalid" if isinstance(error, aiohttp.InvalidURL) else str(error)
        failure = ConnectionError(f"Cannot download {name}: {redact_credentials(detail)}.")
    # Raised outside the handlers, because their errors quote the whole URL.
    raise failure
