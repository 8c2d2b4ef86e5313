import os
import random
import socket
import sys
import time
from contextlib import suppress

import probebox as pb


def misbehave(fault):
    if fault == "crash":
        raise ValueError("as asked")  # the crash
    if fault == "place":
        pb.sites("no_such_function")
    raise pb.Error("no tour today", "invalid")


def try_wasi():
    time.sleep(3600)
    for attempt in (lambda: os.listdir("/0"), lambda: os.stat("/etc/passwd"), socket.socket):
        with suppress(OSError):
            attempt()
            raise AssertionError
    assert not os.environ
    print("time", int(time.time()), "chance", random.getrandbits(32), file=sys.stderr)


def look_around():
    print(pb.release(), pb.architecture(), "größe", int(bool(pb.modules())))
    try:
        pb.sites("no_such_function")
    except pb.Error as error:
        print("not found", int(error.kind == "not_found"))
    place, values = pb.parse("vfs_read count pos")
    print(place, values[1])
    print(*pb.members("struct list_head")[1])
    print(*pb.lines("vfs_read")[1])
    callees = pb.sites("ksys_read", at_return=True, callees=1)
    print(len(callees), int(callees[0].returns))
    print(pb.sites("notify_die")[0].skip)

    sites = pb.sites(
        "vfs_re*",
        inlines=True,
        exclude=["*v", "*link"],
        section=".text",
        file="fs/*",
        regex="read",
        taking="struct file *",
    )
    for site, source in zip(sites, pb.sources(sites), strict=True):
        print(site.function, f"{site.symbol}+{site.offset}", site.module, site.section, site.kind)
        name, type_name, *flags = site.variables()[2]
        print(*source, type_name, name, *map(int, flags))
    return sites


class Tour(pb.Recipe):
    def __init__(self, sites):
        where = f"count == {pb.parameters('size', int)[-1]}"
        self.reads = pb.stream(sites, read=["count", "bits=count:x64"], where=where)
        self.returns = pb.tally(
            sites,
            read="got=$retval",
            where=where,
            paired=True,
            by=["$comm", "count"],
            measure="got",
        )
        self.log = pb.Table("log").key("command").sum("count", "bytes").derived("bits")
        pb.tick_every(pb.SECOND // 10)

    def events(self, events):
        columns = events.texts("$comm"), events.numbers("count"), events.values("bits")
        assert len(columns[0]) == len(events)
        self.log.append(zip(*columns, strict=True))
        events.print([0])

    def tick(self):
        self.log.preview([])
        if any(group.count >= 3 for group in self.returns.groups()):
            self.reads.remove()
            pb.stop()

    def finish(self):
        group = self.returns.groups(take=True)[0]
        pb.Table("kinds").key("name").min("least").max("most").print(
            [
                (group.key[0], group.min, group.max),
                (group.key[1], group.count, group.sum),
                (None, -(2**63), 2**64 - 1),
                (True, 0.5, pb.Hex(2**64 - 1)),
            ]
        )
        pb.histogram("got", group.buckets, key="all", unit="bytes")
        print(len(self.returns.groups()), "left at", pb.now(), end="")


def start():
    for fault in pb.parameters("fault", str):
        misbehave(fault)
    try_wasi()
    return Tour(look_around())
