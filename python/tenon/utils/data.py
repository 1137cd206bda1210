"""Data sets, and the loader that cuts them into batches, as in torch.utils.data."""

from __future__ import annotations

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import accumulate
from typing import Any

import numpy as np

from .._archives import new_archive, read_arrays
from .._arrays import Array, address
from .._c import FilePath, check, check_file, encode_path, ffi, lib
from .._errors import ArgumentError
from .._tensor import Tensor
from .._tensor.creation import tensor
from .._tensor.random import Generator, host_generator


def read_idx(path: FilePath) -> Array:
    """The array of an IDX file, such as MNIST's, which may be gzipped."""
    archive = new_archive()
    check_file(lib.tn_archive_read_idx(archive, b"data", encode_path(path)))
    return read_arrays(archive)["data"]


def _shuffled(count: int, seed: int, epoch: int) -> Array:
    """The order of the C library's loader."""
    order, cursor = np.empty(count, np.uint64), ffi.new("tn_cursor *", (seed % 2**64, epoch, 0))
    check(lib.tn_shuffle(cursor[0], count, 0, address("uint64_t[]", order), count))
    return order.view(np.int64)


def _new_seed(generator: Generator | None) -> int:
    return int((generator.on_host if generator else host_generator()).integers(2**63))


class Dataset:
    """A subclass has __len__ and __getitem__. Any other sequence serves as well."""

    def __class_getitem__(cls, sample: object) -> type[Dataset]:
        return cls


class TensorDataset(Dataset):
    """Sample i holds row i of each array or tensor. A batch is cut from them in one go."""

    def __init__(self, *tensors: Any) -> None:
        if len({len(each) for each in tensors}) != 1:
            raise ArgumentError(f"the lengths {[len(each) for each in tensors]} differ")
        self.tensors = tensors
        self._arrays = [np.asarray(each) for each in tensors]

    def __len__(self) -> int:
        return len(self._arrays[0])

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple([tensor(array[index]) for array in self._arrays])


class Subset(Dataset):
    def __init__(self, dataset: Any, indices: Sequence[int] | Array) -> None:
        self.dataset, self.indices = dataset, np.asarray(indices, np.int64)

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Any:
        return self.dataset[int(self.indices[index])]


class ConcatDataset(Dataset):
    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        self._starts = [0, *accumulate(map(len, self.datasets))]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Any:
        index = range(len(self))[index]
        part = bisect_right(self._starts, index) - 1
        return self.datasets[part][index - self._starts[part]]


def random_split(
    dataset: Any, lengths: Sequence[float], generator: Generator | None = None
) -> list[Subset]:
    """Into parts of these sizes, or of these shares if they add up to 1."""
    total = len(dataset)
    sizes = np.array(lengths)
    if np.isclose(sizes.sum(), 1):
        sizes = np.floor(sizes * total)
        sizes[: total - int(sizes.sum())] += 1
    if sizes.sum() != total:
        raise ArgumentError(f"{total} samples cannot be split into {lengths}")
    order = _shuffled(total, _new_seed(generator), 0)
    parts = np.split(order, sizes.astype(np.int64).cumsum()[:-1])
    return [Subset(dataset, part) for part in parts]


def default_collate(samples: Sequence[Any]) -> Any:
    """Stacks samples, also within tuples, lists and dicts. Texts stay a list."""
    first = samples[0]
    if isinstance(first, str | bytes):
        return list(samples)
    if isinstance(first, Mapping):
        return {key: default_collate([each[key] for each in samples]) for key in first}
    if isinstance(first, list | tuple):
        fields = [default_collate(each) for each in zip(*samples, strict=True)]
        return first._make(fields) if hasattr(first, "_make") else fields
    return tensor(samples if type(first) is float else np.stack([np.asarray(x) for x in samples]))


class SubsetRandomSampler:
    """These indices, in a new order on each pass."""

    def __init__(self, indices: Sequence[int] | Array, generator: Generator | None = None) -> None:
        self.indices, self.generator = np.asarray(indices, np.int64), generator

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[int]:
        return iter(self.indices[_shuffled(len(self), _new_seed(self.generator), 0)].tolist())


class RandomSampler(SubsetRandomSampler):
    """The same for all indices of a data set."""

    def __init__(self, data_source: Any, *, generator: Generator | None = None) -> None:
        super().__init__(np.arange(len(data_source)), generator)


class DistributedSampler:
    """One rank's share of the samples. The first few are repeated to give all ranks as many."""

    def __init__(
        self,
        dataset: Any,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        from .. import distributed

        self.num_replicas = num_replicas or distributed.get_world_size()
        self.rank = distributed.get_rank() if rank is None else rank
        self.dataset, self.shuffle, self.seed, self.drop_last = dataset, shuffle, seed, drop_last
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return _count_parts(len(self.dataset), self.num_replicas, self.drop_last)

    def __iter__(self) -> Iterator[int]:
        total = len(self.dataset)
        order = _shuffled(total, self.seed, self.epoch) if self.shuffle else np.arange(total)
        order = np.resize(order, len(self) * self.num_replicas)
        return iter(order[self.rank :: self.num_replicas].tolist())


def _count_parts(total: int, size: int, drop_last: bool) -> int:
    return total // size if drop_last else -(-total // size)


class DataLoader:
    """Each pass over it is an epoch of batches of tensors.

    It shuffles as the C library's loader does, by `seed`, `generator` or else tenon.manual_seed.
    With `num_workers`, so many threads prepare `prefetch_factor` batches each. `pin_memory` and
    `persistent_workers` change nothing.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool | None = None,
        sampler: Any = None,
        *,
        num_workers: int = 0,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        generator: Generator | None = None,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        seed: int | None = None,
    ) -> None:
        if batch_size < 1 or (shuffle and sampler is not None):
            raise ArgumentError(
                "a batch has at least one sample, and a sampler does its own shuffling"
            )
        self.dataset, self.batch_size, self.shuffle = dataset, batch_size, bool(shuffle)
        self.sampler, self.num_workers, self.collate_fn = sampler, num_workers, collate_fn
        self.drop_last, self.prefetch_factor = drop_last, prefetch_factor or 2
        self._seed = (_new_seed(generator) if shuffle else 0) if seed is None else seed
        self._epoch = self._sample = 0  # where the next batch starts
        self._resumes = False

    def _count_samples(self) -> int:
        return len(self.dataset if self.sampler is None else self.sampler)

    def __len__(self) -> int:
        return _count_parts(self._count_samples(), self.batch_size, self.drop_last)

    def _fetch(self, indices: Array) -> Any:
        dataset = self.dataset
        while type(dataset) is Subset:
            dataset, indices = dataset.dataset, dataset.indices[indices]
        if type(dataset) is TensorDataset and not self.collate_fn:
            return list(dataset[indices])
        return (self.collate_fn or default_collate)([dataset[each] for each in indices.tolist()])

    def _ahead(self, batches: Iterable[Array]) -> Iterator[Any]:
        with ThreadPoolExecutor(self.num_workers) as pool:
            coming: deque[Future[Any]] = deque()
            for indices in batches:
                coming.append(pool.submit(self._fetch, indices))
                if len(coming) > self.prefetch_factor * self.num_workers:
                    yield coming.popleft().result()
            while coming:
                yield coming.popleft().result()

    def __iter__(self) -> Iterator[Any]:
        if self._sample and not self._resumes:  # the epoch before was left early
            self._epoch, self._sample = self._epoch + 1, 0
        self._resumes, epoch, total = False, self._epoch, self._count_samples()
        if self.sampler is not None:
            order = np.fromiter(self.sampler, np.int64)
        else:
            order = _shuffled(total, self._seed, epoch) if self.shuffle else np.arange(total)
        starts = range(self._sample, len(self) * self.batch_size, self.batch_size)
        batches = (order[start : start + self.batch_size] for start in starts)
        fetched = self._ahead(batches) if self.num_workers else map(self._fetch, batches)
        for batch, start in zip(fetched, starts):
            is_last = start == starts[-1]
            self._epoch, self._sample = (epoch + 1, 0) if is_last else (epoch, start + starts.step)
            yield batch

    def state_dict(self) -> dict[str, int]:
        """Where the next batch starts. After load_state_dict, the next pass goes on from there."""
        return {"seed": self._seed, "epoch": self._epoch, "sample": self._sample}

    def load_state_dict(self, state_dict: Mapping[str, int]) -> None:
        self._seed, self._epoch = state_dict["seed"], state_dict["epoch"]
        self._sample = state_dict["sample"] - state_dict["sample"] % self.batch_size
        self._resumes = True
