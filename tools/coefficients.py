"""Derive the fitted polynomials of src/kernels/special.pxi: python -m tools.coefficients

Prints each one's coefficients, lowest power first, and fails if the kernel has other numbers.
Working to 50 digits makes the rounded coefficients the same on every machine.
"""

import re
import sys
from collections.abc import Callable
from pathlib import Path

from mpmath import mp, mpf

KERNEL = Path(__file__).parents[1] / "src" / "kernels" / "special.pxi"
mp.dps = 50


def tail_over_t(t: mpf) -> mpf:
    """Phi(-a) exp(a^2 / 2) / t, where t = 4 / (4 + a)."""
    a = 4 / t - 4
    return mp.ncdf(-a) * mp.exp(a * a / 2) / t


def quantile_ratio(s: mpf, offset: int) -> mpf:
    """Phi^-1(p) / ((2p - 1) s), where s^2 = offset - log(4p(1 - p))."""
    centred = mp.sqrt(-mp.expm1(offset - s * s))  # 2p - 1
    return mp.sqrt(2) * mp.erfinv(centred) / (centred * s)


def chebyshev_interpolant(function: Callable[[mpf], mpf], degree: int) -> list[float]:
    """The polynomial through `function` at the Chebyshev nodes of [-1, 1]."""
    nodes = [mp.cospi(mpf(2 * k + 1) / (2 * degree + 2)) for k in range(degree + 1)]
    powers = mp.matrix([[x**k for k in range(degree + 1)] for x in nodes])
    return [float(c) for c in mp.lu_solve(powers, [function(x) for x in nodes])]


def scaled_tail() -> list[float]:
    return chebyshev_interpolant(lambda x: tail_over_t((x + 1) / 2), 21)


def scaled_tailf() -> list[float]:
    """Least squares in relative error for a up to 6.5, in x = t - 1, held to 1/2 at a = 0."""
    points = [(t - 1, tail_over_t(t)) for t in (4 / (4 + a) for a in mp.linspace(0, 6.5, 4000))]
    powers = mp.matrix([[x**k / y for k in range(1, 7)] for x, y in points])
    fitted = mp.lu_solve(powers, [1 - 0.5 / y for _, y in points])
    return [float(mp.nstr(c, 9)) for c in fitted]  # nine digits identify a single-precision number


def tail_quantilef() -> list[float]:
    """x is linear in 1 / s, and runs from 1 to -1 as s^2 runs from 4 to 76."""
    low, high = 1 / mp.sqrt(76), 1 / mp.sqrt(4)
    return chebyshev_interpolant(
        lambda x: quantile_ratio(2 / (low + high + x * (high - low)), 4), 13
    )


def literals(name: str) -> set[float]:
    """The sizes of the numbers in the kernel's function of this name."""
    body = KERNEL.read_text("utf-8").split(f" {name}(", 1)[1].split("\n\n\n", 1)[0]
    return {float(number) for number in re.findall(r"\d+\.\d+(?:e-\d+)?", body)}


def main() -> None:
    stale = []
    for derive in (scaled_tail, scaled_tailf, tail_quantilef):
        coefficients = derive()
        print(derive.__name__, *coefficients, sep="\n    ")
        if not set(map(abs, coefficients)) <= literals(derive.__name__):
            stale.append(derive.__name__)
    if stale:
        sys.exit(f"{KERNEL.name} has other coefficients in {', '.join(stale)}")


if __name__ == "__main__":
    main()
