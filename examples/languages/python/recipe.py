from collections import defaultdict

from probebox import Events, Recipe, Table, sites, stream


class NfCt(Recipe):
    def __init__(self) -> None:
        chosen = [site for site in sites("nf_conntrack:*") if site.function.startswith("nf_ct")]
        stream(chosen, read="len=skb->len")
        self.names = {site.id: site.function for site in chosen}
        self.totals: defaultdict[int, list[int]] = defaultdict(lambda: [0, 0])

    def events(self, events: Events) -> None:
        for site, length in zip(events.numbers("$site"), events.numbers("len"), strict=True):
            totals = self.totals[site]
            totals[0] += 1
            totals[1] += length

    def finish(self) -> None:
        table = Table("calls").key("function").sum("count").sum("packets", "bytes")
        table.print((self.names[site], *totals) for site, totals in sorted(self.totals.items()))


def start() -> Recipe:
    return NfCt()
