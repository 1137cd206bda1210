"""What all tests share: the `device` fixture, which repeats a test on each backend."""

import os

import pytest

import tenon


@pytest.fixture(scope="session", params=["cpu", "vulkan", "opencl"])
def device(request):
    if not any(found.id.startswith(request.param) for found in tenon.devices()):
        missing = pytest.fail if "TENON_TEST_ALL_BACKENDS" in os.environ else pytest.skip
        missing(f"there is no {request.param} device")
    return request.param
