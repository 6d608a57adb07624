"""The figures printed in Lopez-Paz, Hernandez-Lobato and Schoelkopf (2012), by method and task."""

from .tasks import PAPER, RANKS

Figures = dict[tuple[str, str], str]


def _by_task(tasks: dict, rows: dict[str, str]) -> Figures:
    return {
        (method, task): figure
        for method, row in rows.items()
        for task, figure in zip(tasks, row.split(), strict=True)
    }


TABLE_1 = _by_task(
    RANKS,
    {
        "kde": "1.32±0.06 3.25±0.10 1.96±0.17 1.13±0.11 1.90±0.13 0.98±0.06",
        "parametric_vine": "1.84±0.08 5.00±0.12 1.68±0.11 2.09±0.08 4.69±0.20 0.36±0.08",
        "nprv_density": "2.07±0.07 4.54±0.13 3.18±0.17 2.72±0.17 5.64±0.14 2.17±0.13",
    },
)
TABLE_2 = _by_task(
    PAPER,
    {
        "gp_source": "0.86±0.02 1.80±0.04 0.90±0.01 1.00±0.00 1.52±0.02 1.59±0.02",
        "gp_all": "0.83±0.03 1.69±0.04 1.10±0.08 0.87±0.06 1.27±0.07 1.58±0.02",
        "daume": "0.97±0.03 0.88±0.02 0.72±0.09 0.99±0.03 0.95±0.02 0.99±0.00",
        "ssl_daume": "0.82±0.05 0.74±0.08 0.59±0.07 0.82±0.07 0.65±0.04 0.64±0.02",
        "atgp": "0.86±0.08 0.79±0.07 0.56±0.10 0.15±0.07 1.00±0.01 1.00±0.00",
        "kmm": "1.03±0.01 1.00±0.00 1.00±0.00 1.00±0.00 1.00±0.00 1.00±0.00",
        "kulsif": "0.91±0.08 1.67±0.06 0.65±0.10 0.80±0.11 0.98±0.07 0.58±0.02",
        "nprv": "0.73±0.07 0.61±0.10 0.72±0.13 0.15±0.07 0.38±0.07 0.46±0.09",
        "unprv": "0.76±0.06 0.62±0.13 0.72±0.15 0.19±0.09 0.37±0.07 0.42±0.04",
    },
)
# NPRV's changed margins / changed copulas.
CHANGES = _by_task(PAPER, {"nprv": "10/5 1/8 38/49 100/34 226/155 89/474"})
