"""Choosing a torch device, and running batches that fit it."""

import queue
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.text import option

# One item at a time on a CPU: that suits its cache, and a rerun then gives the very same digits.
_CPU_BATCH_BYTES = 0
_MPS_BATCH_BYTES = 2**29
_CUDA_STREAMS = 2  # one transfers while the other computes; more would only split the memory

_streams: dict[torch.device, queue.SimpleQueue[torch.cuda.Stream]] = {}
_making_streams = threading.Lock()
_mps_turn = threading.Lock()  # Metal has one command queue, which threads cannot share safely
_settings_lock = threading.Lock()
_defaults: list[int] = []  # a new thread's count, once for each block that has changed it
_precisions: list[list[tuple[Any, str]]] = []  # what each block that is under way has changed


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
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    chosen = {"auto": present[0], "cuda": "cuda:0"}.get(name, name)
    if chosen not in present:
        raise RainmapError(
            f"The device {name} is not available to torch {torch.__version__} on this machine. "
            f"Use {option('device', 'auto')}, or one of: {', '.join(present)}."
        )
    return torch.device(chosen)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Each thread has its own count, but a new thread starts with whichever was set last."""
    if _defaults and torch.get_num_threads() == count:  # as an outer block has set it
        yield
        return
    with _settings_lock:
        before = torch.get_num_threads()
        _defaults.append(_defaults[0] if _defaults else _on_new_thread(torch.get_num_threads))
        torch.set_num_threads(count)
    try:
        yield
    finally:
        with _settings_lock:
            default = _defaults.pop()
            torch.set_num_threads(before)
            if not _defaults and before != default:
                _on_new_thread(torch.set_num_threads, default)


def _on_new_thread(call: Callable[..., Any], *arguments: int) -> Any:
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(call, *arguments).result()


@contextmanager
def _full_precision(device: torch.device) -> Iterator[None]:
    """TensorFloat-32 and bfloat16 keep too few digits for every device to give the same map."""
    backends: Any = torch.backends
    operations = [backends.mkldnn.conv, backends.mkldnn.matmul]
    operations += [backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul]
    with _settings_lock:
        reduced = [one for one in operations if one.fp32_precision not in ("ieee", "none")]
        _precisions.append([(one, one.fp32_precision) for one in reduced])
        for operation in reduced:
            operation.fp32_precision = "ieee"
    try:
        with torch.autocast("cuda" if device.type == "cuda" else "cpu", enabled=False):
            yield
    finally:
        with _settings_lock:
            changed = _precisions.pop()
            if _precisions:  # other threads still need it, and the last will restore it
                _precisions[-1] += changed
            for operation, precision in () if _precisions else changed:
                operation.fp32_precision = "none"  # which inherits, as it may have done before
                if operation.fp32_precision != precision:
                    operation.fp32_precision = precision


def run_in_batches(
    compute: Callable[[Tensor], dict[str, Tensor]],
    items: Sequence[np.ndarray] | np.ndarray,
    device: torch.device,
    bytes_per_item: int,
) -> Iterator[dict[str, np.ndarray]]:
    """Give the outputs for each item, which are all of one shape.

    Batches are sized from the device's free memory, and halved when it runs out.
    """
    done, most = 0, len(items)
    while done < len(items):
        with torch.inference_mode(), _turn_on(device), _full_precision(device):
            size = min(max(_batch_bytes(device) // bytes_per_item, 1), most, len(items) - done)
            try:
                outputs = compute(_send(np.stack(items[done : done + size]), device))  # type: ignore[arg-type]
            except RuntimeError as error:
                if not _is_out_of_memory(error):
                    raise
                if not (most := size // 2):
                    raise RainmapError(
                        f"{device} has too little free memory for one tile. "
                        f"Close other programs that use it, or use {option('device', 'cpu')}."
                    ) from error
                continue
            arrays = {name: value.cpu().numpy() for name, value in outputs.items()}
        yield from (
            {name: values[index] for name, values in arrays.items()} for index in range(size)
        )
        done += size


def _is_out_of_memory(error: RuntimeError) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)  # from MPS


def _batch_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return _CPU_BATCH_BYTES if device.type == "cpu" else _MPS_BATCH_BYTES
    free, _ = torch.cuda.mem_get_info(device)
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return (free + cached) // (_CUDA_STREAMS + 1)  # a share is left for cuDNN's workspace


def _send(items: np.ndarray, device: torch.device) -> Tensor:
    batch = torch.from_numpy(items)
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
