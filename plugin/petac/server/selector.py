"""Which case each clinician gets next. No two hold the same one."""

import random
from threading import Lock
from time import monotonic

from cachetools import TTLCache

from petac.errors import InputError
from petac.learning.selection import Score, rank, read_score
from petac.server.case import Case
from petac.server.datastore import Datastore
from petac.server.errors import ConflictError
from petac.server.models import DEFAULT_MODELS, serving_versions

LEASE_S = 30 * 60

STRATEGIES = {
    "uncertainty": "An unlabelled case that the model is unsure of, and that is unlike those already labelled",
    "random": "The same as uncertainty, under the name that OHIF's stock panel asks for",
    "shuffle": "Any unlabelled case, by chance",
    "review": "A labelled case, the latest first",
}


class Selector:
    def __init__(self, datastore: Datastore) -> None:
        self._datastore = datastore
        self._lock = Lock()
        self._held: TTLCache[str, str] = TTLCache(10_000, LEASE_S)
        """Each client's case. Asking for another gives it back."""
        self._offered: TTLCache[str, float] = TTLCache(100_000, LEASE_S)
        self._unreadable: set[str] = set()

    def next(self, strategy: str, client: str, kind: str = "any") -> Case | None:
        cases = [case for case in self._datastore.cases() if kind in ("any", case.kind)]
        ordered = self._for_review(cases) if strategy == "review" else self._unlabelled(cases, strategy)
        while case := self._take(ordered, client):
            try:
                self._datastore.image_path(case)
                return case
            except ConflictError:  # its files are being written
                ordered.remove(case)
            except InputError:
                self._unreadable.add(case.key)
        return None

    def _take(self, ordered: list[Case], client: str) -> Case | None:
        with self._lock:
            self._held.pop(client, None)
            barred = {*self._held.values(), *self._unreadable}
            # A case that somebody has just passed over comes round again only after all the others.
            free = [case for case in ordered if case.key not in barred]
            case = min(free, key=lambda case: self._offered.get(case.key, 0.0), default=None)
            if case:
                self._held[client], self._offered[case.key] = case.key, monotonic()
            return case

    def _for_review(self, cases: list[Case]) -> list[Case]:
        times = {case: label.time for case in cases if (label := self._datastore.labels.latest(case))}
        return sorted(times, key=times.__getitem__, reverse=True)

    def _unlabelled(self, cases: list[Case], strategy: str) -> list[Case]:
        waiting = {case.key: case for case in cases if not self._datastore.labels.latest(case)}
        if strategy == "shuffle":
            return random.sample(list(waiting.values()), len(waiting))
        scores = _scores(self._datastore, cases)
        with self._lock:
            taken = {*self._held.values(), *(scores.keys() - waiting.keys())}
        best = rank(
            {key: score for key, score in scores.items() if key in waiting},
            [score for key, score in scores.items() if key in taken],
        )
        serving = serving_versions(self._datastore.site).values()
        best.sort(key=lambda key: scores[key].version not in serving)
        # A case not yet scored may teach something; one that scored 0 cannot.
        keys = [key for key in best if scores[key].uncertainty > 0] + sorted(waiting.keys() - scores.keys()) + best
        return [waiting[key] for key in dict.fromkeys(keys)]


def unscored(datastore: Datastore) -> list[Case]:
    """Unlabelled cases that the serving model has not scored. Those that an earlier model doubted come first."""
    serving = serving_versions(datastore.site)
    versions = {kind: serving[task] for kind, task in DEFAULT_MODELS.items() if task in serving}
    cases = [case for case in datastore.cases() if case.kind in versions and not datastore.labels.latest(case)]
    scores = _scores(datastore, cases)
    stale = [case for case in cases if case.key not in scores or scores[case.key].version != versions[case.kind]]
    return sorted(stale, key=lambda case: (-scores[case.key].uncertainty if case.key in scores else 0, case.key))


def _scores(datastore: Datastore, cases: list[Case]) -> dict[str, Score]:
    return {case.key: score for case in cases if (score := read_score(datastore.site.cache(case)))}
