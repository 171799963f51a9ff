"""The lab's findings as one web page, pictures included."""

import base64
import html
import io
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pomcp_agent.learn.lab import Findings, Thresholds
from pomcp_agent.plots.learning import draw_curves
from pomcp_agent.plots.solution import draw_vectors
from pomcp_agent.plots.style import INK, colour, new_figure, tidy

_STYLE = (
    "body{font:16px/1.5 sans-serif;max-width:60em;margin:2em auto;padding:0 1em;color:#333}"
    "img{max-width:100%}td,th{padding:.2em 1em;text-align:right;border-bottom:1px solid #ddd}"
)


def _picture(figure: Figure, description: str) -> str:
    figure.savefig(data := io.BytesIO(), format="png", dpi=110)
    encoded = base64.b64encode(data.getvalue()).decode()
    return f'<img alt="{description}" src="data:image/png;base64,{encoded}">'


def _table(heads: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    def line(tag: str, cells: Sequence[Any]) -> str:
        texts = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells)
        return "<tr>" + "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts) + "</tr>"

    return f"<table>{line('th', heads)}{''.join(line('td', row) for row in rows)}</table>"


def _by_hand_and_solver(found: Thresholds) -> str:
    figure = new_figure(10, 3.8)
    left, right = figure.subplots(1, 2)
    edges = found.confidence(np.arange(len(found.returns) + 1))
    left.stairs(found.returns, edges, baseline=None, linewidth=2, label="exact return")
    left.axvline(found.solver_threshold, color=colour(1), label="the solver's threshold")
    left.legend(frameon=False)
    tidy(left, "Open a door once this sure", "confidence threshold", "discounted return")
    draw_vectors(right, found.solution)
    same = "the same policy" if found.best_count == found.solver_count else "another policy"
    return (
        f"<h2>A threshold, and a solver</h2><p>Listening is right with chance {found.accuracy:g}. "
        f"The best threshold opens at a lead of {found.best_count} growls, and earns "
        f"{max(found.returns):.3f}. "
        f"The solver opens from a belief of {found.solver_threshold:.3f}, "
        f"a lead of {found.solver_count}: {same}. Its value is {found.solution.lower:.3f}.</p>"
    ) + _picture(figure, "Return against threshold, and the alpha-vectors")


def _learners(findings: Findings) -> str:
    figure, learners, best = (
        new_figure(10, 3.8),
        findings.learners,
        max(findings.thresholds.returns),
    )
    left, right = figure.subplots(1, 2)
    draw_curves(left, {f"{each.core}, seed {each.seed}": each.curve for each in learners})
    left.axhline(best, color=INK, linestyle=":", linewidth=1)
    left.set_ylim(best - 45, best + 5)
    for index, (name, probe) in enumerate(
        {"trained": learners[0].probe, "untrained": learners[0].untrained}.items()
    ):
        label = f"{name}: R\N{SUPERSCRIPT TWO} {probe.r_squared:.3f}"
        right.plot(
            probe.truth[:1500] + 0.012 * index,
            probe.guess[:1500],
            ".",
            ms=4,
            color=colour(index),
            label=label,
        )
    right.plot([0, 1], [0, 1], color=INK, linewidth=0.6)
    right.legend(frameon=False)
    tidy(right, "The belief, read from the memory", "exact belief", "linear probe")
    heads = ("core", "seed", "return", "standard error", "probe R\N{SUPERSCRIPT TWO}", "untrained")
    rows = [(*each[:4], each.probe.r_squared, each.untrained.r_squared) for each in learners]
    return (
        (
            "<h2>A recurrent agent, from reward alone</h2><p>It is never told the model "
            "or the belief. "
            "A linear probe then reads the exact belief from its memory, on held-out episodes.</p>"
        )
        + _picture(figure, "Learning curves, and the probe")
        + _table(heads, rows)
    )


def _sweep(sweep: list[Thresholds]) -> str:
    heads = ("accuracy", "best lead", "the solver's lead", "the solver's threshold", "value")
    rows = [
        (f"{t.accuracy:g}", t.best_count, t.solver_count, t.solver_threshold, max(t.returns))
        for t in sweep
    ]
    return (
        "<h2>Worse ears</h2><p>The lead of agreeing growls needed before opening, "
        "and the belief that it stands for.</p>"
    ) + _table(heads, rows)


def _doors(rows: list[dict[str, Any]]) -> str:
    figure, names = (
        new_figure(7, 3.8),
        [name for name in rows[0] if name not in ("doors", "states")],
    )
    ax = figure.subplots()
    for index, name in enumerate(names):
        if points := [(row["states"], *row[name]) for row in rows if row[name]]:
            ax.errorbar(
                *zip(*points, strict=True), color=colour(index), marker="o", capsize=2, label=name
            )
    ax.set_xscale("log")
    ax.legend(frameon=False)
    tidy(ax, "Door worlds of growing size", "states", "discounted return")
    cells = [
        (
            row["doors"],
            f"{row['states']:,}",
            *(
                "{:.1f} \N{PLUS-MINUS SIGN} {:.1f}".format(*row[n]) if row[n] else "too large"
                for n in names
            ),
        )
        for row in rows
    ]
    return (
        (
            "<h2>Where the solver gives out</h2><p>The solver and the learner "
            "each get the same time, "
            "and the search 1 ms a move. Errors are standard errors.</p>"
        )
        + _picture(figure, "Return against the number of states")
        + _table(("doors", "states", *names), cells)
    )


def report_page(findings: Findings) -> str:
    parts = [_by_hand_and_solver(findings.thresholds)]
    parts += [_learners(findings)] if findings.learners else []
    parts += [_sweep(findings.sweep)] if findings.sweep else []
    parts += [_doors(findings.doors)] if findings.doors else []
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>Tiger, three ways</title>'
        f"<style>{_STYLE}</style><h1>Tiger, three ways</h1>{''.join(parts)}</html>\n"
    )
