"""All that a client may do with workers, in parts. `calls.py` says how a call reaches another machine."""

from confine.host.archive import Archive
from confine.host.calls import OtherHosts
from confine.host.dev_servers import DevServers
from confine.host.flags import Flags
from confine.host.machine import Machines
from confine.host.projects import Projects
from confine.host.pull_requests import PullRequests
from confine.host.starting import Starting
from confine.host.summaries import Summaries
from confine.host.terminal import Terminal
from confine.host.turns import Turns
from confine.host.verdicts import Verdicts
from confine.host.work import Work
from confine.host.workers import Journals, Workers
from confine.policy.places import Places


class Host:
    def __init__(self, places: Places | None = None, others: OtherHosts | None = None) -> None:
        """Without `places`, those that this process's environment names. Without `others`, this machine alone."""
        self.places = places = places or Places.from_env()
        self.workers = Workers(places, others)
        self.journals = Journals(places, others)
        self.machine = Machines(places, others)
        self.starting = Starting(self.workers)
        self.flags = Flags(self.workers)
        self.verdicts = Verdicts(self.workers)
        self.work = Work(self.workers, self.verdicts, self.flags)
        self.turns = Turns(self.workers, self.starting, self.work)
        self.pull_requests = PullRequests(self.workers, self.work)
        self.terminal = Terminal(self.workers)
        self.dev_servers = DevServers(self.workers)
        self.archive = Archive(self.workers)
        self.summaries = Summaries(places, others)
        self.projects = Projects(places, others)
