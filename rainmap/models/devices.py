"""Choosing a torch device, and running batches that fit it."""

import queue
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor

from rainmap.core.errors import RainmapError, UsageError


def check_device_name(name: str) -> str:
    """Check the spelling alone: on a cluster it is the workers that have the devices."""
    name = name.strip().lower()
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d{1,3})?", name):
        raise UsageError(f"There is no device {name!r}. Use auto, cpu, cuda, cuda:N or mps.")
    return name


def resolve_device(name: str) -> torch.device:
    """`auto` takes CUDA, then Apple's MPS, then the CPU. A named device must be present."""
    name = check_device_name(name)
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present += ["mps"] * torch.backends.mps.is_available() + ["cpu"]
    chosen = {"auto": present[0], "cuda": "cuda:0"}.get(name, name)
    if chosen not in present:
        raise RainmapError(
            f"The device {name} is not available to torch {torch.__version__} on this machine. "
            f"Use --device auto, or one of: {', '.join(present)}."
        )
    if chosen.startswith("cuda"):
        # TensorFloat-32, the default for convolutions, keeps too few digits to match the CPU.
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cuda.matmul.allow_tf32 = False
    return torch.device(chosen)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


Compute = Callable[[Tensor, slice], dict[str, Tensor]]  # a batch, and which items it holds

_CPU_BATCH_BYTES = 2**25  # larger batches fall out of the cache and run slower
_MPS_BATCH_BYTES = 2**29
_CUDA_STREAMS = 2  # one transfers while the other computes; more would only split the memory

_streams: dict[torch.device, queue.SimpleQueue[torch.cuda.Stream]] = {}
_making_streams = threading.Lock()
_mps_turn = threading.Lock()  # Metal has one command queue, which threads cannot share safely


def run_in_batches(
    compute: Compute, items: np.ndarray, device: torch.device, bytes_per_item: int
) -> dict[str, np.ndarray]:
    """Batches are sized from the device's free memory, and halved when it runs out."""
    parts: list[dict[str, np.ndarray]] = []
    done = 0
    with torch.inference_mode(), _turn_on(device):
        size = max(_batch_bytes(device) // bytes_per_item, 1)
        while done < len(items):
            some = slice(done, min(done + size, len(items)))
            try:
                outputs = compute(_send(items[some], device), some)
            except RuntimeError as error:
                if not _is_out_of_memory(error):
                    raise
                size = (some.stop - done) // 2
                if not size:
                    raise RainmapError(
                        f"{device} has too little free memory for one tile. "
                        "Close other programs that use it, or use --device cpu."
                    ) from error
            else:
                parts.append({name: value.cpu().numpy() for name, value in outputs.items()})
                done = some.stop
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _is_out_of_memory(error: RuntimeError) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)  # from MPS


def _batch_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return _CPU_BATCH_BYTES if device.type == "cpu" else _MPS_BATCH_BYTES
    free, _ = torch.cuda.mem_get_info(device)
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return (free + cached) // (_CUDA_STREAMS + 1)  # a share is left for cuDNN's workspace


def _send(items: np.ndarray, device: torch.device) -> Tensor:
    batch = torch.from_numpy(np.require(items, requirements=["C", "W"]))
    if device.type == "cuda":
        return batch.pin_memory().to(device, non_blocking=True)
    return batch.to(device)


@contextmanager
def _turn_on(device: torch.device) -> Iterator[None]:
    """Wait for a turn, so that many threads cannot exhaust an accelerator between them."""
    if device.type != "cuda":
        with _mps_turn if device.type == "mps" else nullcontext():
            yield
        return
    with _making_streams:
        if device not in _streams:
            _streams[device] = queue.SimpleQueue()
            for _ in range(_CUDA_STREAMS):
                _streams[device].put(torch.cuda.Stream(device))
    stream = _streams[device].get()
    try:
        stream.wait_stream(torch.cuda.default_stream(device))  # which carried the weights
        with torch.cuda.stream(stream):
            yield
    finally:
        _streams[device].put(stream)
