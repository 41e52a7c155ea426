"""The device, its precision and its memory."""

import ctypes
import os
import platform

import torch

from step_datagen import StepError

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}


def choose_device(name: str) -> torch.device:
    """The device that `--device` names, once it is known to work."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        # oneDNN keeps half a megabyte for each of the last 1,024 shapes, and without padding
        # every micro-batch has shapes of its own. One layer uses fewer than this many.
        os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "32")
        os.environ.setdefault("LRU_CACHE_CAPACITY", "32")
        return torch.device("cpu")
    kind, colon, number = name.partition(":")
    if kind != "cuda" or (colon and not number.isdecimal()):
        raise StepError(f"--device {name}: use auto, cpu, cuda or cuda:N")
    index = int(number or os.environ.get("LOCAL_RANK", "0"))
    if index >= (count := torch.cuda.device_count()):
        raise StepError(
            f"there is no cuda:{index}: torch {torch.__version__} sees {count} GPUs. "
            "Choose another --device, or install a CUDA build of torch."
        )
    _require_kernels(index)
    return torch.device("cuda", index)


def choose_precision(name: str, device: torch.device) -> str:
    """`fp32` or `bf16`, for the value of `--precision`."""
    if name == "auto":
        return "bf16" if has_bf16(device) else "fp32"
    if name == "bf16" and device.type == "cuda" and not has_bf16(device):
        raise StepError("this GPU has no bf16, and T5 overflows in fp16. Use --precision fp32.")
    return name


def has_bf16(device: torch.device) -> bool:
    """Whether bf16 runs in hardware. Emulated, it is slower than fp32."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def release_freed_memory() -> None:
    """Return the heap's gaps to the system. Batches of ever new sizes leave many."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def is_out_of_memory(error: RuntimeError) -> bool:
    """Whether torch failed to allocate, on a GPU or on the CPU."""
    return isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error)


def _require_kernels(index: int) -> None:
    major, minor = torch.cuda.get_device_capability(index)
    built = [arch[3:].rstrip("af") for arch in torch.cuda.get_arch_list() if arch.startswith("sm_")]
    if built and 10 * major + minor < min(map(int, built)):
        raise StepError(
            f"this build of torch has no kernels for the {torch.cuda.get_device_name(index)} "
            f"(sm_{major}{minor}). Install torch's CUDA 12.6 build, which covers the GTX 1080 Ti."
        )
