import asyncio
import sys

from crawlee.crawlers import HttpCrawler

statuses = {}


async def note(context):
    statuses[context.request.url] = context.http_response.status_code


async def main():
    options = {"use_session_pool": False, "ignore_http_error_status_codes": [403]}
    await HttpCrawler(request_handler=note, configure_logging=False, **options).run(sys.argv[1:])


asyncio.run(main())
for url in sys.argv[1:]:
    print(statuses.get(url))
