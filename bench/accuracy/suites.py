"""The registry of tasks. A suite is some tasks, and how and how often their rows are drawn."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from bench.methods.registry import Kind, Method

from . import field, printed, protocols, tasks


@dataclass(frozen=True)
class Suite:
    title: str
    kind: Kind
    tasks: Mapping[str, Callable]
    draw: Callable
    repetitions: int = 3
    labels: tuple[int, ...] = ()  # numbers of target labels; for a density, of target rows
    paper: bool = False  # the paper's comparators run too
    printed: printed.Figures | None = None

    @property
    def density(self) -> bool:
        return "density" in self.kind

    def counts_for(self, method: Method) -> tuple[int, ...]:
        return self.labels if method.labels and self.labels else (0,)


_field = partial(Suite, draw=protocols.as_recorded, labels=(10, 40, 160))
_adaptation = partial(Suite, draw=protocols.semi_supervised, labels=(50,))

# fmt: off
STANDARD = {
    "held-regression": _field("Regression, held-out tasks", "regression", field.HELD_REGRESSION),
    "held-classes": _field("Classes, held-out tasks", "classification", field.HELD_CLASSES),
    "seen-regression": _field("Regression, development tasks", "regression", field.SEEN_REGRESSION),
    "seen-classes": _field("Classes, development tasks", "classification", field.SEEN_CLASSES),
    "numeric-regression": _adaptation("Regression, numeric development tasks", "regression",
                                      tasks.REGRESSION),
    "numeric-classes": _adaptation("Classes, numeric development tasks", "classification",
                                   tasks.CLASSES),
    "table2": _adaptation("The paper's Table 2", "regression", tasks.PAPER, repetitions=30,
                          paper=True, printed=printed.TABLE_2),
    "density-300": Suite("Density, 300 rows", "density", tasks.MEASURED, protocols.dequantised,
                         paper=True),
    "density-4000": Suite("Density, 4000 rows", "density", tasks.LARGE,
                          partial(protocols.dequantised, train=4000), 1),
    "target-density": Suite("A target's density", "target density", tasks.TWO_DENSITIES,
                            protocols.two_densities, 5, (20, 100, 500)),
    "table1": Suite("The paper's Table 1", "density", tasks.RANKS, protocols.with_replacement, 50,
                    paper=True, printed=printed.TABLE_1),
}
QUICK = {
    "quick-density": Suite("Simulated density", "density",
                           {"Simulated": lambda folder: tasks.simulated().target},
                           protocols.disjoint, 2, paper=True),
    "quick-target-density": Suite("Simulated target's density", "target density",
                                  {"Simulated": tasks.simulated},
                                  partial(protocols.two_densities, most=100), 2, (20,)),
    "quick-regression": _adaptation("Simulated drift", "regression", {"Simulated": tasks.simulated},
                                    repetitions=2, paper=True),
    "quick-classes": _adaptation("Simulated classes", "classification",
                                 {"Simulated": partial(tasks.simulated, classes=True)},
                                 repetitions=2),
}
SUITES = {
    **STANDARD,
    **QUICK,
    "table1-disjoint": Suite("Table 1, with no shared rows", "density", tasks.RANKS,
                             protocols.disjoint, 50, paper=True),
    "axis-slice": _adaptation("Axis-Slice, all patients", "regression",
                              {"Axis-Slice": tasks.axis_slice_full}, repetitions=30, paper=True),
}
# fmt: on
