"""The device, its precision and its memory, and the processes that train together."""

import logging
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from datetime import timedelta
from typing import NamedTuple, TypeVar

import torch
from torch import distributed

from step_datagen import StepError

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

Item = TypeVar("Item")
Result = TypeVar("Result")

# The rest of a card is left to the CUDA context and to the allocator's fragments.
TENSOR_SHARE = 0.8
# Only torch's own allocator for GPUs raises OutOfMemoryError. These are the words of the CUDA
# runtime and NCCL, of cuBLAS and cuDNN, and of the CPU's allocator.
_OUT_OF_MEMORY = re.compile("out of memory|_ALLOC(ATION)?_FAILED|DefaultCPUAllocator")
_UNUSABLE_DRIVER = (
    f"torch {torch.__version__} cannot use this machine's GPU. Its driver is probably too old for "
    f"CUDA {torch.version.cuda}: update it, or install a build of torch for an older CUDA."
)

log = logging.getLogger(__name__)


class OutOfMemory(StepError):
    """Callers that can make their work smaller catch this, and try again."""


class Processes(NamedTuple):
    """Those that `torchrun` starts. All of them must make the same calls, in the same order."""

    rank: int = 0
    size: int = 1
    device: torch.device | None = None

    def sum(self, tensor: torch.Tensor) -> torch.Tensor:
        if self.size > 1:
            distributed.all_reduce(tensor)
        return tensor

    def max(self, number: int) -> int:
        if self.size == 1:
            return number
        largest = torch.tensor(number, device=self.device)
        distributed.all_reduce(largest, distributed.ReduceOp.MAX)
        return int(largest)

    def any(self, holds: bool) -> bool:
        return self.max(1 if holds else 0) == 1

    def share(self, tensors: Iterable[torch.Tensor]) -> None:
        """Give every process the values of the first."""
        if self.size > 1:
            for tensor in tensors:
                distributed.broadcast(tensor, 0)

    def wait(self) -> None:
        if self.size > 1:
            distributed.barrier()


@contextmanager
def process_group(device: torch.device) -> Iterator[Processes]:
    """Join the other processes of `torchrun`, if there are any."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Processes()
        return
    starts_group = not distributed.is_initialized()
    if starts_group:
        if device.type == "cuda":
            torch.cuda.set_device(device)
        backend = "nccl" if device.type == "cuda" else "gloo"
        # The others wait while the first process decodes a dev set.
        distributed.init_process_group(backend, timeout=timedelta(hours=2))
    if distributed.get_rank():
        for package in "step_trainer", "step_datagen":
            logging.getLogger(package).setLevel(logging.WARNING)
    # After an error the group stays: under NCCL, ending it waits for the others, which wait for us.
    yield Processes(distributed.get_rank(), distributed.get_world_size(), device)
    if starts_group:
        distributed.destroy_process_group()


def choose_device(name: str) -> torch.device:
    """The device that `--device` names, once it is known to work."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
        # The count comes from the driver, even from one that torch cannot use.
        if name == "cpu" and torch.cuda.device_count():
            log.warning("Warning: working on the CPU, because %s", _UNUSABLE_DRIVER)
    if name == "cpu":
        _limit_onednn_caches()
        return torch.device("cpu")
    kind, colon, number = name.partition(":")
    if kind != "cuda" or (colon and not number.isdecimal()):
        raise StepError(f"--device {name}: use auto, cpu, cuda or cuda:N")
    index = int(number or os.environ.get("LOCAL_RANK", "0"))
    count = torch.cuda.device_count()
    if index >= count:
        raise StepError(
            f"there is no cuda:{index}: torch {torch.__version__} sees {count} GPUs. "
            "Choose another device, or install a CUDA build of torch."
        )
    if not torch.cuda.is_available():
        raise StepError(f"--device {name}: {_UNUSABLE_DRIVER}")
    _require_kernels(index)
    return torch.device("cuda", index)


def _limit_onednn_caches() -> None:
    """oneDNN, torch's library for CPUs, keeps half a megabyte for each of the last 1,024 shapes.

    Without padding every micro-batch has shapes of its own, of which one layer uses fewer than 32.
    With AMX, Intel's matrix unit, we round the sizes so that they come again.
    """
    shapes = "512" if _has_amx() else "32"
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", shapes)
    os.environ.setdefault("LRU_CACHE_CAPACITY", shapes)


def choose_precision(name: str, device: torch.device) -> str:
    """`fp32` or `bf16`, for the value of `--precision`."""
    if name == "auto":
        return "bf16" if has_bf16(device) else "fp32"
    if name == "bf16" and device.type == "cuda" and not has_bf16(device):
        raise StepError("this GPU has no bf16. Use --precision auto.")
    return name


def choose_training_precision(name: str, device: torch.device, allows_fp16: bool) -> str:
    """As `choose_precision`, or `fp16` for a model that keeps it from overflowing."""
    if name == "fp16" and not allows_fp16:
        raise StepError("--precision fp16 is only for T5 without LoRA. Use --precision auto.")
    return choose_precision(name, device)


def is_native(precision: str, device: torch.device) -> bool:
    """Whether the device multiplies in this precision without emulating it."""
    if precision == "bf16":
        return has_bf16(device)
    if precision == "fp16":  # Tensor cores came with Volta.
        return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (7, 0)
    return True


def has_bf16(device: torch.device) -> bool:
    """Whether bf16 runs in hardware. Emulated, it is slower than fp32."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def builds_kernels_by_shape(device: torch.device, dtype: torch.dtype) -> bool:
    """Whether a matrix product of a new shape is slow: for AMX, oneDNN first writes its code."""
    return device.type == "cpu" and dtype == torch.bfloat16 and _has_amx()


def _has_amx() -> bool:
    return bool(torch.cpu.get_capabilities().get("amx_bf16"))


class _SharedSetting:
    """A setting of the whole process. The first to enter makes it, and the last undoes it."""

    def __init__(self, setting: Callable[[], AbstractContextManager[None]]) -> None:
        self._setting = setting
        self._lock = threading.Lock()
        self._users = 0
        self._undo = ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if self._users == 0:
                self._undo.enter_context(self._setting())
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._users == 0:
                    self._undo.close()


@_SharedSetting
@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """cuDNN's attention, torch's choice on an H100, plans anew for every shape, and ours differ."""
    before = torch.backends.cuda.cudnn_sdp_enabled()  # type: ignore[no-untyped-call]
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(before)


def allowing_tf32(allowed: bool) -> AbstractContextManager[None]:
    """Let a card that has TF32 use it for fp32 matrix multiplications."""
    return _with_tf32() if allowed else nullcontext()


@_SharedSetting
@contextmanager
def _with_tf32() -> Iterator[None]:
    matmul = torch.backends.cuda.matmul
    before = matmul.fp32_precision
    if before == "tf32":
        yield
        return
    # torch has two switches for this, and refuses to work if they disagree.
    matmul.allow_tf32 = True
    try:
        yield
    finally:
        matmul.allow_tf32 = False
        matmul.fp32_precision = before


def seed_randomness(device: torch.device, seed: int) -> None:
    """`torch.manual_seed` would seed every other card too, and take a millisecond."""
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
    torch.default_generator.manual_seed(seed)


def forked_randomness(device: torch.device) -> AbstractContextManager[object]:
    """Leaves the caller's random numbers as they were."""
    return torch.random.fork_rng([device] if device.type == "cuda" else [])


def tensor_memory(device: torch.device, preset: str) -> float | None:
    """The bytes that all our tensors may take under `--preset`; None on a CPU without a limit."""
    asked_gigabytes = int(preset.removesuffix("gb")) if preset.endswith("gb") else None
    if preset == "cpu" or device.type == "cpu":
        return None if asked_gigabytes is None else TENSOR_SHARE * asked_gigabytes * 1e9
    # Other programs may hold a part of the card, and runs side by side each get a fraction.
    with reporting_out_of_memory(f"opening {device}"):
        free, total = torch.cuda.mem_get_info(device)
        allowed = total * torch.cuda.get_per_process_memory_fraction(device)
        gigabytes = min(free + torch.cuda.memory_reserved(device), allowed) / 2**30
    if asked_gigabytes is not None:
        gigabytes = min(gigabytes, asked_gigabytes)
    return TENSOR_SHARE * gigabytes * 1e9


def halving_on_out_of_memory(
    work: Callable[[Sequence[Item]], list[Result]], items: Sequence[Item], doing: str
) -> list[Result]:
    """`work(items)`, or that of each half in turn if memory runs out."""
    try:
        with reporting_out_of_memory(f"{doing} a single input"):
            return work(items)
    except OutOfMemory:
        if len(items) == 1:
            raise
    torch.cuda.empty_cache()
    middle = len(items) // 2
    of_first_half = halving_on_out_of_memory(work, items[:middle], doing)
    return of_first_half + halving_on_out_of_memory(work, items[middle:], doing)


@contextmanager
def reporting_out_of_memory(doing: str) -> Iterator[None]:
    """The one handler, which turns every failure to allocate into `OutOfMemory`."""
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise OutOfMemory(
            f"out of memory while {doing}. Free the device, or use a smaller model."
        ) from None


@contextmanager
def reporting_failure_to_compile() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not type(error).__module__.startswith(("torch._dynamo", "torch._inductor")):
            raise
        reason = str(error).partition("\n")[0]
        raise StepError(f"--compile fails here ({reason}). Leave it out.") from None


def is_out_of_memory(error: Exception) -> bool:
    """Whether torch failed to allocate, on a GPU or on the CPU."""
    return isinstance(error, torch.OutOfMemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


def _require_kernels(index: int) -> None:
    major, minor = torch.cuda.get_device_capability(index)
    built = [arch[3:].rstrip("af") for arch in torch.cuda.get_arch_list() if arch.startswith("sm_")]
    if built and 10 * major + minor < min(map(int, built)):
        raise StepError(
            f"this build of torch has no kernels for the {torch.cuda.get_device_name(index)} "
            f"(sm_{major}{minor}). The CUDA 12.6 builds of torch<2.15 cover the GTX 1080 Ti."
        )
