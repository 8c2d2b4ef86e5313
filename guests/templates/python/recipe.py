"""Counts the calls of the functions that match a pattern."""

from probebox import Recipe, Table, parameter, sites, tally


def start() -> Recipe:
    calls = tally(sites(parameter("place", str)), by="$function")
    table = Table("calls").key("function").sum("count")
    return table.live(lambda: [(*group.key, group.count) for group in calls.groups()])
