"""From a survey of a client's settings to the providers of its link, and to the base URLs that take their place."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit, urlunsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from pydantic import SecretStr, ValidationError

from memex.clients.base import Endpoint, Key, Survey
from memex.config import links
from memex.config.links import OWN_UPSTREAMS, Provider
from memex.config.upstreams import LOCAL_HOSTS
from memex.errors import BadInput, NotFound


def providers(
    survey: Survey, data_dir: Path, port: int, known: Mapping[str, Provider] | None = None
) -> tuple[dict[str, Provider], dict[Key, str]]:
    """Return a link's providers, and the provider's name for each endpoint. Raises `BadInput`.

    `port` is Memex's own. The link's `known` providers keep their names, since running clients may still use them.
    """
    found, names = dict(known or {}), {}
    for endpoint in survey.endpoints:
        provider = destination(endpoint, survey.environment, data_dir, port)
        names[endpoint.key] = links.add_provider(found, provider) if provider else OWN_UPSTREAMS
    return found, names


def destination(endpoint: Endpoint, environment: Mapping[str, str], data_dir: Path, port: int) -> Provider | None:
    """Where an endpoint's requests end up. None if the endpoint is Memex itself, whose own upstreams then apply."""
    try:
        url = urlsplit(endpoint.url.strip())
        is_local = url.hostname in LOCAL_HOSTS
        if is_local and (linked := links.PATH.fullmatch(url.path)):
            # A link to another data folder is another Memex, and so an upstream like any other.
            with suppress(NotFound):
                return links.load(data_dir, linked["link"]).providers.get(linked["provider"])
        elif is_local and url.port == port:
            return None
        path = url.path.rstrip("/")
        path = path.removesuffix("/v1") + "/v1" if endpoint.adds_v1 else path
        proxy = None if is_local else outbound_proxy(environment, url.scheme, url.netloc)
        provider = Provider(
            url=urlunsplit(url._replace(path=path, fragment="")),
            anthropic=endpoint.anthropic,
            chatgpt_url=endpoint.chatgpt_url,
            proxy_url=SecretStr(proxy) if proxy else None,
        )
        provider.upstream()
    except ValueError as error:
        problem = error.errors()[0] if isinstance(error, ValidationError) else {"loc": (), "msg": "expected a URL"}
        place = "HTTPS_PROXY or HTTP_PROXY" if problem["loc"] == ("proxy_url",) else endpoint.source
        raise BadInput(
            f"{place}: {'.'.join(endpoint.key)}: {str(problem['msg']).removeprefix('Value error, ')}."
        ) from None
    return provider


def before_setup(survey: Survey, data_dir: Path, port: int) -> Survey:
    """The survey as it was before `memex setup`, with the shell's addresses that only the setup has overridden."""

    def restored(endpoint: Endpoint) -> Endpoint:
        if endpoint.ignored and (linked := links.PATH.search(endpoint.url)):
            with suppress(NotFound):
                hides_shell = links.load(data_dir, linked["link"]).hides_shell
                if hides_shell and destination(endpoint.ignored, survey.environment, data_dir, port):
                    return endpoint.ignored
        return endpoint

    return replace(survey, endpoints=[*map(restored, survey.endpoints)])


def base_urls(survey: Survey, names: Mapping[Key, str], root: str, workspace: str | None = None) -> dict[Key, str]:
    """Each endpoint's new base URL. `root` is the server's URL with `/via/ID`."""
    shared = f"/w/{workspace}" if workspace else ""
    return {each.key: f"{root}/{names[each.key]}{shared}{'' if each.adds_v1 else '/v1'}" for each in survey.endpoints}


def shown(url: str) -> str:
    """An address without its credentials and its query, either of which may hold a key."""
    return re.sub(r"(?<=//)[^/]*@|\?.*", "", url)


def described(provider: Provider | None) -> str:
    """Where a provider's requests go, in words."""
    if provider is None:
        return "the server's own upstream"
    return shown(provider.url) + (f" (with a ChatGPT login, {provider.chatgpt_url})" if provider.chatgpt_url else "")


def outbound_proxy(environment: Mapping[str, str], scheme: str, host: str) -> str | None:
    """The proxy that the usual variables choose for a host."""
    proxy = _variable(environment, f"{scheme}_proxy") or _variable(environment, "all_proxy")
    if not proxy or proxy_bypass_environment(host, {"no": _variable(environment, "no_proxy")}):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def proxy_exception(environment: Mapping[str, str], host: str) -> dict[str, str]:
    """The variables that keep a client from sending its requests for Memex to an outbound proxy, if it needs any."""
    # Some clients use HTTPS_PROXY for plain HTTP too.
    if not any(outbound_proxy(environment, scheme, host) for scheme in ("http", "https")):
        return {}
    return dict.fromkeys(("no_proxy", "NO_PROXY"), f"{_variable(environment, 'no_proxy') or 'localhost'},{host}")


def _variable(environment: Mapping[str, str], name: str) -> str:
    return (environment.get(name) or environment.get(name.upper(), "")).strip()
