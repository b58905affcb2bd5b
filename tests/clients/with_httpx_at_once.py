import asyncio
import sys

import httpx


async def main():
    async with httpx.AsyncClient(timeout=float(sys.argv[1])) as client:
        answers = await asyncio.gather(*map(client.get, sys.argv[2:]), return_exceptions=True)
    print(sum(isinstance(answer, httpx.Response) for answer in answers))


asyncio.run(main())
