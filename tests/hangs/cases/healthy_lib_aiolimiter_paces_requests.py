# Fifteen tasks label prompts through a local API, and a rate limiter lets one through every 3 s. The others wait for
# the limiter's timer, and the main task for all of them.
# expect: healthy
# marks: 1
# needs: aiohttp aiolimiter
# matrix: only
import asyncio

import aiohttp
import aiohttp.web
import aiolimiter

import hang


async def judge(request):
    return aiohttp.web.json_response({"score": len(await request.text()) % 5})


async def label(client, limiter, prompt):
    async with limiter, client.post("/judge", data=prompt) as response:
        return (await response.json())["score"]


async def main():
    api = aiohttp.web.Application()
    api.router.add_post("/judge", judge)
    await (runner := aiohttp.web.AppRunner(api)).setup()
    await aiohttp.web.TCPSite(runner, "127.0.0.1", 8231).start()
    limiter = aiolimiter.AsyncLimiter(1, 3)
    async with aiohttp.ClientSession("http://127.0.0.1:8231") as client:
        hang.steady()
        for batch in range(2):
            print(await asyncio.gather(*(label(client, limiter, f"prompt {batch}-{n}") for n in range(15))))
    await runner.cleanup()


asyncio.run(main())
