"""`pomcp lab`."""

from pathlib import Path
from typing import Any

import loky

from pomcp_agent.bench.processes import process_pool
from pomcp_agent.cli.terminal import INTERRUPTED, Bar, flag, print_json, print_rows
from pomcp_agent.errors import PomcpError, check_count, import_extra, unknown_name
from pomcp_agent.formats.quantities import parse_seconds
from pomcp_agent.formats.saving import check_writable, replacing
from pomcp_agent.guides.prior import GATES


def run_lab(
    out: Path,
    accuracy: float,
    time: str,
    seeds: range,
    cores: list[str],
    sweep: bool,
    doors: bool,
    as_json: bool,
) -> int:
    import_extra("torch", "learn")
    from pomcp_agent.learn import lab
    from pomcp_agent.learn.lab_report import report_page

    with flag("time"):
        if not (seconds := parse_seconds(time)):
            raise PomcpError("it must be above zero")
    check_count("seeds", len(seeds))
    for core in set(cores) - set(GATES):
        raise PomcpError(unknown_name("core", core, GATES))
    check_writable(out)
    findings = lab.Findings(found := lab.study_thresholds(accuracy))
    findings.sweep = [lab.study_thresholds(each) for each in lab.ACCURACIES] if sweep else []
    code = 0
    with process_pool(loky.cpu_count()) as pool, Bar("Learning", "agents") as bar:
        jobs: list[tuple[Any, Any]] = [
            (findings.learners, pool.submit(lab.study_learner, accuracy, core, seconds, seed))
            for core in cores
            for seed in seeds
        ]
        sizes = lab.DOOR_SIZES if doors else ()
        jobs += [
            (findings.doors, pool.submit(lab.study_doors, n, seconds, seeds[0])) for n in sizes
        ]
        try:
            for done, (results, job) in enumerate(jobs):
                bar.show(done, len(jobs))
                results.append(job.result())
        except KeyboardInterrupt:
            code = INTERRUPTED
    with replacing(out) as draft:
        draft.write_text(report_page(findings), encoding="utf-8")
    facts: dict[str, Any] = {
        "report": str(out),
        "solver_value": found.solution.lower,
        "solver_threshold": found.solver_threshold,
        "solver_count": found.solver_count,
        "best_count": found.best_count,
        "agent_returns": [round(each.mean_return, 2) for each in findings.learners],
        "probe_r2": [round(each.probe.r_squared, 4) for each in findings.learners],
        "untrained_r2": [round(each.untrained.r_squared, 4) for each in findings.learners],
    }
    facts |= {"counts": {t.accuracy: t.solver_count for t in findings.sweep}} if sweep else {}
    if as_json:
        print_json(facts | {"doors": findings.doors})
    else:
        print_rows({name.replace("_", " "): value for name, value in facts.items()})
    return code
