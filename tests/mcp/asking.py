import anyio

from tests.support import eventually


def text(result):
    return "\n".join(block.text for block in result.content)


def code(result):
    return (result.meta or {}).get("ukemi/errorCode")


async def until(condition):
    return await anyio.to_thread.run_sync(eventually, condition)
