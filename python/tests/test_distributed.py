"""Two ranks against one process. Run as a script, this file is the ranks' program."""

import contextlib
import shutil
import subprocess
import sys

import numpy as np
import pytest

import tenon
from tenon import distributed, nn, optim


def train(net, rows, wrap):
    x = np.random.default_rng(0).normal(size=(4, 2, 6, 3))
    optimizer = optim.Adam(net.parameters(), 0.1)

    @wrap
    def step(first, second):
        optimizer.zero_grad()
        with getattr(net, "no_sync", contextlib.nullcontext)():
            net(first).sin().mean().backward()
        loss = net(second).square().mean()
        loss.backward()
        nn.utils.clip_grad_norm_(net.parameters(), 0.5)
        optimizer.step()
        return loss

    losses = []
    for at, batch in enumerate(x):
        losses.append(step(*batch[:, rows]))
        if rows.start == 0:  # work that only one rank does
            net(x[0, 0, :at]).numpy()
    return tenon.stack(losses), [each.numpy() for each in net.parameters()]


def make_net(seed):
    tenon.manual_seed(seed)
    return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2)).to("cpu", tenon.float64)


def main(task):
    distributed.init_process_group()
    rank = distributed.get_rank()
    if task == "fail":
        net = nn.parallel.DistributedDataParallel(make_net(0))
        net(np.ones(3 + rank)).sum().backward()
    expected = train(make_net(0), slice(0, 6), tenon.compile)
    for wrap in tenon.compile, lambda function: function:
        net = nn.parallel.DistributedDataParallel(make_net(rank))
        losses, weights = train(net, slice(3 * rank, 3 * rank + 3), wrap)
        distributed.all_reduce(losses, distributed.ReduceOp.AVG)
        for ours, wanted in zip([losses, *weights], [expected[0], *expected[1]]):
            np.testing.assert_allclose(ours, wanted, rtol=1e-9)
    with pytest.raises(ValueError, match="ranks differ"):
        nn.parallel.DistributedDataParallel(nn.Linear(2, 2 + rank))
    print(f"rank {rank} of {distributed.get_world_size()} agrees")


def run_ranks(task):
    if not distributed.is_available() or not shutil.which("mpirun"):
        pytest.skip("this build has no MPI")
    launcher = ["mpirun", "--oversubscribe", "--allow-run-as-root", "--timeout", "120", "-n", "2"]
    return subprocess.run(
        [*launcher, sys.executable, __file__, task], capture_output=True, text=True
    )


@pytest.mark.mpi
def test_two_ranks_train_as_one_process():
    job = run_ranks("train")
    assert job.returncode == 0, job.stderr
    assert "rank 0 of 2 agrees" in job.stdout and "rank 1 of 2 agrees" in job.stdout


@pytest.mark.mpi
def test_an_exception_on_one_rank_ends_the_job():
    job = run_ranks("fail")
    assert job.returncode == 1 and "does not fit" in job.stderr


def test_a_build_without_mpi_says_how_to_get_it():
    script = "import sys, tenon; sys.modules['_tenon_mpi'] = None; "
    script += "tenon.distributed.init_process_group()"
    job = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "UnsupportedError: this build has no MPI: install" in job.stderr


if __name__ == "__main__":
    main(sys.argv[1])
