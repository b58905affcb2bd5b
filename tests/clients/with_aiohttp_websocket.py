import asyncio
import sys

import aiohttp


async def main():
    async with aiohttp.ClientSession(trust_env=True) as session:
        for url in sys.argv[1:]:
            try:
                await session.ws_connect(url.replace("http", "ws", 1))
            except aiohttp.WSServerHandshakeError as error:
                print(error.status)


asyncio.run(main())
