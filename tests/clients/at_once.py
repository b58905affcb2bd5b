"""at_once.py CLIENT SECONDS URL...: fetches all at once, as an ordinary script would.

It prints each status, or "timeout" for the library's own time-out error. SECONDS may be "default".
"""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor

client, seconds, *urls = sys.argv[1:]
chosen = {} if seconds == "default" else {"timeout": float(seconds)}


def in_threads(get, late, threads=10):
    def outcome(url):
        try:
            return get(url)
        except late:
            return "timeout"

    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(outcome, urls))


def in_tasks(make_session, get, late, tasks=None):
    async def outcome(session, semaphore, url):
        try:
            async with semaphore:
                return await get(session, url)
        except late:
            return "timeout"

    async def gather():
        semaphore = asyncio.Semaphore(tasks or len(urls))
        async with make_session() as session:
            return await asyncio.gather(*(outcome(session, semaphore, url) for url in urls))

    return asyncio.run(gather())


def with_urllib():
    import socket
    from urllib.request import HTTPError, urlopen

    def get(url):
        try:
            with urlopen(url, **chosen) as response:
                response.read()
                return response.status
        except HTTPError as error:
            return error.code

    return in_threads(get, socket.timeout)


def with_urllib3(**options):
    import certifi
    import urllib3

    pools = urllib3.PoolManager(ca_certs=certifi.where(), **chosen, **options)
    each = {"retries": urllib3.Retry(read=False, other=0)}
    if options:
        each["pool_timeout"] = chosen["timeout"]
    late = urllib3.exceptions.ReadTimeoutError
    return in_threads(lambda url: pools.request("GET", url, **each).status, late)


def with_requests(retries=0):
    import requests
    from urllib3.exceptions import ReadTimeoutError

    session = requests.Session()
    session.mount("https://", requests.adapters.HTTPAdapter(max_retries=retries))

    def get(url):
        try:
            return session.get(url, **chosen).status_code
        except requests.ConnectionError as error:
            # What requests raises for a body that stalls.
            if isinstance(error.args[0], ReadTimeoutError):
                return "timeout"
            raise

    return in_threads(get, requests.ReadTimeout)


def with_requests_upload():
    import requests

    body = bytes(16 << 20)
    return in_threads(lambda url: requests.post(url, body, **chosen).status_code, requests.Timeout)


def with_httpx_threads():
    import httpx

    with httpx.Client(follow_redirects=True, **chosen) as session:
        return in_threads(lambda url: session.get(url).status_code, httpx.ReadTimeout)


def with_httpx(connections=None, tasks=None):
    import httpx

    async def get(session, url):
        return (await session.get(url, follow_redirects=True)).status_code

    limits = {"limits": httpx.Limits(max_connections=connections)} if connections else {}
    return in_tasks(lambda: httpx.AsyncClient(**chosen, **limits), get, httpx.ReadTimeout, tasks)


def with_aiohttp(limits=("total",), connections=100):
    import aiohttp

    def session():
        options = {"connector": aiohttp.TCPConnector(limit=connections)}
        if chosen:
            options["timeout"] = aiohttp.ClientTimeout(**dict.fromkeys(limits, chosen["timeout"]))
        return aiohttp.ClientSession(**options)

    async def get(session, url):
        async with session.get(url) as response:
            await response.read()
            return response.status

    return in_tasks(session, get, asyncio.TimeoutError)


def with_scrapy():
    import scrapy
    from scrapy.crawler import CrawlerProcess

    found = {}

    class Pages(scrapy.Spider):
        name = "pages"

        def start_requests(self):
            for url in urls:
                yield scrapy.Request(url, errback=self.failed, cb_kwargs={"url": url})

        async def start(self):
            for request in self.start_requests():
                yield request

        def parse(self, response, url):
            found[url] = response.status

        def failed(self, failure):
            is_late = failure.type.__name__ in ("DownloadTimeoutError", "TimeoutError")
            found[failure.request.cb_kwargs["url"]] = "timeout" if is_late else failure

    settings = {"HTTPERROR_ALLOW_ALL": True, "LOG_LEVEL": "ERROR"}
    settings |= {"RETRY_ENABLED": False, "TELNETCONSOLE_ENABLED": False}
    process = CrawlerProcess(settings | ({"DOWNLOAD_TIMEOUT": chosen["timeout"]} if chosen else {}))
    process.crawl(Pages)
    process.start()
    return [found.get(url) for url in urls]


CLIENTS = {
    "aiohttp": with_aiohttp,
    "aiohttp-pool": lambda: with_aiohttp(("total", "connect"), connections=2),
    "aiohttp-sock-read": lambda: with_aiohttp(("sock_read",)),
    "httpx": with_httpx,
    "httpx-pool": lambda: with_httpx(connections=2),
    "httpx-semaphore": lambda: with_httpx(tasks=5),
    "httpx-threads": with_httpx_threads,
    "requests": with_requests,
    "requests-retries": lambda: with_requests(retries=3),
    "requests-upload": with_requests_upload,
    "scrapy": with_scrapy,
    "urllib": with_urllib,
    "urllib3": with_urllib3,
    "urllib3-pool": lambda: with_urllib3(maxsize=2, block=True),
}
print(*CLIENTS[client]())
