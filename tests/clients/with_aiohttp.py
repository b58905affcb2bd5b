import asyncio
import os
import sys

import aiohttp


async def main():
    async with aiohttp.ClientSession(trust_env="TRUST_ENV" in os.environ) as session:
        for url in sys.argv[1:]:
            async with session.get(url) as response:
                print(response.status)


asyncio.run(main())
