"""Running `ood-guard` and `mlflow` as a user does."""

import json
import os
import subprocess
import sys
from pathlib import Path

from ood_guard.server.ports import free_port

CHECKOUT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
QUICK_RECIPE = "base: tiny\nepochs: 3\nviews: 2\nsynthetic: 100\nwidth: 12\n"


def run(*command, cwd=None, env=None, status=0):
    result = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == status, result.stdout + result.stderr
    assert "Traceback" not in result.stderr
    return result


def ood_guard(*arguments, **options):
    return run(BIN / "ood-guard", *arguments, **options)


def torchrun(*arguments, **options):
    address = "--master-addr", "127.0.0.1", "--master-port", free_port()
    return run(BIN / "torchrun", "--nproc-per-node", 2, *address, *arguments, **options)


def json_lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]
