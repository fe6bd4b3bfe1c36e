"""NVRTC, which compiles for a GPU without having one."""

import ctypes
import functools
from importlib import metadata


@functools.cache
def _nvrtc():
    files = [file for file in metadata.files("nvidia-cuda-nvrtc") if ".so" in file.name]
    libraries = {
        file.name.split(".")[0]: ctypes.CDLL(file.locate(), ctypes.RTLD_GLOBAL) for file in files
    }
    return libraries["libnvrtc"]


def compile_for_hopper(text, *options):
    """What the compiler says, and the size of the machine code."""
    nvrtc, program, size = _nvrtc(), ctypes.c_void_p(), ctypes.c_size_t()
    options = [each.encode() for each in ("--std=c++17", "-arch=sm_90", *options)]
    created = nvrtc.nvrtcCreateProgram(ctypes.byref(program), text.encode(), b"k.cu", 0, None, None)
    assert not created
    nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcGetCUBINSize(program, ctypes.byref(size))
    return log.value.decode(), size.value
