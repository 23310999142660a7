"""Run the benchmark classes without asv or git, and write one results file."""

import argparse
import datetime
import json
import re
import time
from functools import cache
from pathlib import Path

from arraypca._backend.machine import describe

from .benchmarks import counts, embeddings, serial
from .benchmarks.data import TINY
from .worker import Failure, Worker, cases, classes

RESULTS = Path(__file__).with_name("results")
_SEARCHES = ("search_1", "search_8", "search_300")
_SAME_EACH_TIME = ("Compression", "GpuCounts", "SerialWork")
_SLOWEST_STEP = 45  # seconds, when there is a deadline
_machine = cache(describe)  # which reads every package's metadata, too slow to follow each case


def measure(jobs, *, rounds=1, deadline=None, save=None):
    """A record for each (class name, parameters) that is not skipped, failures included.

    A machine's speed drifts, so each round goes through all of the jobs, and the best time counts.
    `save` is given the records so far after each job.
    """
    known, records, workers = classes(), {}, {}
    try:
        for turn in range(rounds):
            for index, (name, params) in enumerate(jobs):
                if turn and name in _SAME_EACH_TIME:
                    continue
                key = _process_name(known[name], params)
                record = {"benchmark": name, "params": params}
                try:
                    found = _measure(workers, key, name, params, deadline, thorough=turn == 0)
                except NotImplementedError:
                    continue
                except Failure as failure:
                    found = {"failed": str(failure)}
                    if key in workers:
                        workers.pop(key).close()
                record = records.setdefault(index, record | found)
                for time_taken in {"seconds", *_SEARCHES} & set(found) & set(record):
                    record[time_taken] = min(record[time_taken], found[time_taken])
                print(name, *params.values(), found, flush=True)
                if save:
                    save(list(records.values()))
    finally:
        for worker in workers.values():
            worker.close()
    return list(records.values())


def _process_name(kind, params):
    """Name the process that runs a case. Peers are kept apart, as each has its own threads."""
    if hasattr(kind, "process"):
        return kind.process
    if TINY:  # whose times mean nothing, and are far shorter than a process's start
        return "arraypca"
    return params.get(getattr(kind, "process_by", None), "arraypca")


def _seconds_of_timing(name, deadline):
    """Say for how long a case's call is repeated."""
    if TINY:
        return 0
    if name == "Interfaces":
        return 0.1
    return 0.5 if deadline is None else 0.2  # so that the GPU command's 300 cases take a minute


def _measure(workers, key, name, params, deadline, thorough):
    def ask(*message):
        # One slow library must not take the time of all the cases after it.
        left = None if deadline is None else min(deadline - time.monotonic(), _SLOWEST_STEP)
        if left is not None and left <= 0:
            raise Failure("out of time")
        if key not in workers:
            workers[key] = Worker()
        try:
            return workers[key](*message, timeout=left)
        except Failure:
            if deadline is not None and time.monotonic() >= deadline:
                raise Failure("out of time") from None
            raise

    peer = params.get("peer", "arraypca")
    ask("setup", name, params)
    if name == "GpuCounts":
        return ask("tracked", *counts.MEASURES)
    if name == "SerialWork":
        return ask("tracked", *serial.MEASURES)
    if name == "Search":
        return ask("tracked", "missed", *_SEARCHES)
    if name == "Serving":
        found = ask("tracked", "seconds")
        ask("teardown")
        return found
    if name == "Compression":
        steps = ["fit", "encode"] if peer in ("arraypca", "pq") else []
        return ask("tracked", "missed", *steps)
    found = {"seconds": ask("seconds", _seconds_of_timing(name, deadline))}
    if thorough:
        found |= ask("outcome")
        if peer == "arraypca" and name in ("Workloads", "Calls", "Rows", "Containers"):
            found |= ask("tracked", "host_memory", "gpu_memory")
        if name == "Inputs":
            found |= ask("tracked", "process_memory")
    ask("teardown")
    return found


def write(path, records, **more):
    header = {"date": str(datetime.date.today()), "machine": _machine(), "tiny": TINY}
    lines = ",\n".join(f"  {json.dumps(record)}" for record in records)
    path.write_text(
        f'{json.dumps(header | more, indent=1)[:-2]},\n "records": [\n{lines}\n ]\n}}\n'
    )


def own_file(folder=RESULTS):
    """`cpu.json` on the processor of the manual's figures, and one named after any other."""
    processor, manual = describe()["cpu"], folder / "cpu.json"
    if manual.exists() and json.loads(manual.read_text())["machine"]["cpu"] == processor:
        return manual
    return folder / f"cpu-{re.sub(r'[^a-z0-9]+', '-', processor.lower())}.json"


def main():
    known = classes()
    parser = argparse.ArgumentParser(prog="python -m asv_benchmarks.measure", description=__doc__)
    parser.add_argument(
        "output", type=Path, nargs="?", default=own_file(), help="its other records are kept"
    )
    parser.add_argument("--only", nargs="+", choices=list(known), default=list(known))
    parser.add_argument("--match", default="", help="a regular expression for the parameters")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    every = [(name, case) for name in sorted(known) for case in cases(known[name])]
    jobs = [
        (name, case)
        for name, case in every
        if name in options.only
        and case.get("backend", "numpy") == "numpy"
        and re.search(options.match, " ".join(map(str, case.values())))
    ]
    real = {case["data"].split()[0] for name, case in jobs if name in ("Compression", "Search")}
    real |= {"xlmr" for name, _ in jobs if name == "Serving"}
    if absent := embeddings.missing(real):
        parser.exit(
            1, f"These data sets are missing: {', '.join(sorted(absent))}. {embeddings.HINT}\n"
        )
    earlier = json.loads(options.output.read_text()) if options.output.exists() else {}
    others = [job for job in every if job not in jobs]
    kept = [record for record in earlier.get("records", []) if _job(record) in others]
    if kept and (earlier["machine"], earlier["tiny"]) != (_machine(), TINY):
        parser.error(
            f"{options.output} holds other cases from another machine or other versions. Run all "
            "of the cases, or name a new file."
        )
    if not (measured := measure(jobs, rounds=options.rounds)):
        parser.exit(1, f"Nothing was measured: {len(jobs)} case(s) match, and none can run here.\n")
    records = kept + measured
    write(options.output, sorted(records, key=lambda record: every.index(_job(record))))
    return any("failed" in record for record in records)


def _job(record):
    return record["benchmark"], record["params"]


if __name__ == "__main__":
    raise SystemExit(main())
