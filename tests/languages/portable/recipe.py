import probebox as pb


class Sleeps(pb.Recipe):
    def __init__(self):
        inner = pb.stand_by(pb.sites("no_such_function", or_else="hrtimer_nanosleep"), read="mode")
        calls = pb.sites("__x64_sys_clock_nanosleep")
        self.sleeps = pb.stream(calls, read="mode?", paired=True, fill_from=inner)

    def events(self, events):
        for mode in events.texts("mode"):
            print("returned", mode)

    def finish(self):
        for command in self.sleeps.unfinished().texts("$comm"):
            print("unfinished", command)


def start():
    return Sleeps()
