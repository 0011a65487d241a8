"""The mailbox between the workers and the command."""

import asyncio

from framecast.core.events import Notice
from framecast.pipeline.cluster.channel import _Mailbox


def test_returned_events_are_not_mutated_by_later_events():
    async def exchange_twice():
        mailbox = _Mailbox()
        await mailbox.put_event(Notice("one"))
        first_events = await mailbox.exchange_events(0, False)
        await mailbox.put_event(Notice("two"))
        return first_events, await mailbox.exchange_events(1, False)

    assert asyncio.run(exchange_twice()) == ([Notice("one")], [Notice("two")])
