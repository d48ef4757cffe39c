"""CuPy: NVRTC, and its libraries on the GPU."""

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401

# The headers that each of CuPy's own kernels starts with. Later releases keep `float16` in one of its own.
KERNEL = """#include <cupy/complex.cuh>
#include <cupy/carray.cuh>
#if __has_include(<cupy/float16.cuh>)
#include <cupy/float16.cuh>
#endif
extern "C" __global__ void halve(float* values) { values[0] = float16(values[0]) / 2; }
"""


def compile_kernel():
    # type: () -> None
    """As CuPy would, short of asking the GPU what it is."""
    from cupy._core import core
    from cupy.cuda import nvrtc

    program = nvrtc.createProgram(KERNEL, "halve.cu", [], [])
    options = ("-default-device", "-I" + core._get_header_dir_path())  # type: Any
    for step in ("assemble_cupy_compiler_options", "add_cupy_include_dirs", "add_runtime_include_dirs"):
        options = getattr(core, step, tuple)(options)
    try:
        nvrtc.compileProgram(program, list(options))
    except nvrtc.NVRTCError as error:
        raise RuntimeError(nvrtc.getProgramLog(program)) from error


def prove(request):
    # type: (Any) -> str
    import cupy

    request.open_libraries()
    if not request.used_gpu:
        try:
            compile_kernel()
        except cupy.cuda.runtime.CUDARuntimeError:
            # To choose its NVRTC, CuPy asks the runtime for its version, which CUDA 11's tells only with a GPU.
            return "opened its libraries"
        return "opened its libraries and compiled a kernel with its headers"
    ones = cupy.ones((32, 32))
    assert float(ones.dot(ones).sum()) == 32**3, "a matrix product is wrong"
    assert abs(complex(cupy.fft.fft(ones[0])[0]) - 32) < 1e-6, "a Fourier transform is wrong"
    return "compiled kernels and ran a matrix product and a Fourier transform"
