"""Server CPU per request, beside dynalite, on one keep-alive connection. Linux only.

npm install --no-save --no-package-lock dynalite
python -m benchmarks.http_server
"""

import argparse
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

from tests.conformance.run import Call, endpoint

PARTITIONS, PER_PARTITION = 20, 100
TABLE = {
    "TableName": "bench",
    "KeySchema": [
        {"AttributeName": "pk", "KeyType": "HASH"},
        {"AttributeName": "sk", "KeyType": "RANGE"},
    ],
    "AttributeDefinitions": [{"AttributeName": n, "AttributeType": "S"} for n in ("pk", "sk")],
    "BillingMode": "PAY_PER_REQUEST",
}


def key(n: int) -> dict[str, Any]:
    return {"pk": {"S": f"user#{n % PARTITIONS}"}, "sk": {"S": f"order#{n:06}"}}


def item(n: int, version: int = 0) -> dict[str, Any]:
    return {
        **key(n),
        "name": {"S": f"Item number {n}"},
        "price": {"N": f"{n % 500}.25"},
        "version": {"N": str(version)},
        "paid": {"BOOL": n % 2 == 0},
        "tags": {"L": [{"S": "red"}, {"S": "large"}]},
        "address": {"M": {"city": {"S": "Lisbon"}, "zip": {"N": str(1000 + n)}}},
    }


def workload(version: int) -> dict[str, list[dict[str, Any]]]:
    numbers = range(PARTITIONS * PER_PARTITION)
    return {
        "PutItem": [{"Item": item(n, version)} for n in numbers],
        "GetItem": [{"Key": key(n)} for n in numbers],
        "Query": [
            {
                "KeyConditionExpression": "pk = :pk",
                "ExpressionAttributeValues": {":pk": key(n)["pk"]},
            }
            for n in range(200)
        ],
    }


def cpu_seconds(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


@contextmanager
def started(command: list[str]) -> Iterator[tuple[int, Call]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [*command, "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout and process.stdout.readline(), f"{command[0]} did not start"
            with endpoint(f"http://127.0.0.1:{port}") as call:
                call("CreateTable", TABLE)
                time.sleep(0.1)  # dynalite activates a table on a timer.
                yield process.pid, call
        finally:
            process.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dynalite", default="node_modules/.bin/dynalite", help="its program")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    if not shutil.which(args.dynalite):
        parser.error("first run: npm install --no-save --no-package-lock dynalite")

    spent: dict[str, list[list[float]]] = {operation: [[], []] for operation in workload(0)}
    with (
        started([str(Path(sys.executable).with_name("partiql")), "serve"]) as ours,
        started([args.dynalite, "--createTableMs", "0"]) as theirs,
    ):
        for version in range(args.rounds + 1):
            for operation, requests in workload(version).items():
                answers = []
                for side, (pid, call) in enumerate((ours, theirs)):
                    before = cpu_seconds(pid)
                    answers.append([call(operation, {"TableName": "bench", **r}) for r in requests])
                    spent[operation][side].append((cpu_seconds(pid) - before) / len(requests))
                if answers[0] != answers[1]:
                    sys.exit(f"The answers to {operation} differ")

    print(f"{'server CPU, µs':16}{'partiql':>9}{'dynalite':>10}{'ratio':>7}")
    for operation, seconds in spent.items():
        # The first round only warms up, which Node's compiler needs.
        mine, other = (median(rounds[1:]) * 1e6 for rounds in seconds)
        print(f"{operation:16}{mine:9.0f}{other:10.0f}{other / mine:6.1f}x")


if __name__ == "__main__":
    main()
