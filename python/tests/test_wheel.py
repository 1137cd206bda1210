"""What a wheel installs beside the Python code."""

import json
import os
import subprocess
import sys
from importlib.metadata import entry_points
from pathlib import Path

import pytest

import tenon

PACKAGE = Path(tenon.__file__).parent
pytestmark = pytest.mark.skipif(not (PACKAGE / "lib").exists(), reason="this is a build tree")


def test_the_command_finds_the_plugins():
    command = Path(sys.executable).with_name("tenon")
    listed = json.loads(subprocess.check_output([command, "devices", "--json"]))["devices"]
    assert [device["id"] for device in listed] == [device.id for device in tenon.devices()]
    assert subprocess.run([command, "no-such-command"], capture_output=True).returncode == 2


def test_a_c_program_builds_against_it(tmp_path):
    source = Path(__file__).parents[2] / "docs/examples/session.c"
    script = 'cc "$0" $(pkg-config --cflags --libs tenon-io) -lm -Wl,-rpath,"$1" && ./a.out'
    environment = os.environ | {"PKG_CONFIG_PATH": f"{PACKAGE}/lib/pkgconfig"}
    subprocess.check_call(
        ["sh", "-c", script, source, PACKAGE / "lib"], cwd=tmp_path, env=environment
    )


def test_the_type_hints_and_the_backend_of_torch_compile_are_declared():
    assert (PACKAGE / "py.typed").exists()
    (backend,) = entry_points(group="torch_dynamo_backends", name="tenon")
    assert backend.value == "tenon.torch:backend"
