//! The real nvcc, fetched on a machine with no conda.

use std::os::unix::fs::symlink;

use crate::support::{Run, Sandbox};

const PROGRAM: &str = r#"
#include <cstdio>
#include <cuda/std/cmath>
__global__ void sine(float *values) { values[0] = cuda::std::sin(values[0]); }
int main() {
    sine<<<1, 1>>>(nullptr);
    std::printf("%d.%d", __CUDACC_VER_MAJOR__, __CUDACC_VER_MINOR__);
}
"#;
const OUTDATED: &str = "#include <cuda_runtime.h>
#if __CUDA_ARCH__ < 600
static __device__ double atomicAdd(double *address, double value) { return *address += value; }
#endif
__global__ void sum(double *total) { atomicAdd(total, DBL_EPSILON); }
";
const PROJECT: &str = "
cmake_minimum_required(VERSION 3.18)
set(CMAKE_CUDA_ARCHITECTURES 80)
project(sine CXX CUDA)
find_package(CUDAToolkit 12.4...<12.5 REQUIRED)
add_executable(sine sine.cu host.cpp)
target_link_libraries(sine CUDA::cuda_driver)
";

#[test]
fn nvcc_compiles_and_links_a_program_and_cmake_builds_with_it() {
    let sandbox = Sandbox::new();
    sandbox.write("sine.cu", PROGRAM);
    sandbox.write("host.cpp", "");
    sandbox.write("CMakeLists.txt", PROJECT);
    std::fs::create_dir(sandbox.path("bin")).unwrap();
    for entry in std::fs::read_dir("/usr/bin").unwrap().flatten() {
        if !["conda", "mamba", "nvcc", "python"].iter().any(|name| entry.file_name().to_string_lossy().contains(name)) {
            symlink(entry.path(), sandbox.path("bin").join(entry.file_name())).unwrap();
        }
    }
    let cudamend = |line: &str| {
        let mut command = sandbox.cudamend(&Vec::from_iter(line.split(' ')));
        command.env("PATH", sandbox.path("bin")).env("CUDAMEND_HOME", sandbox.path("my store")).ends_with(0)
    };

    cudamend("toolkit install 12.4 --only nvcc --yes").says("EULA").says("CUDA 12.4 is installed");
    cudamend("run --toolkit 12.4 -- nvcc -arch=sm_80 sine.cu -o sine");
    assert_eq!(sandbox.command(sandbox.path("sine")).ends_with(0).stdout, "12.4");

    sandbox.write("old/sum.cu", OUTDATED);
    let compile = "run --toolkit 12.4 -- nvcc -arch=sm_80 -c old/sum.cu";
    let mut unported = sandbox.cudamend(&Vec::from_iter(compile.split(' ')));
    assert!(!unported.env("CUDAMEND_HOME", sandbox.path("my store")).output().unwrap().status.success());
    cudamend("port old --write").says("atomicAdd");
    cudamend(compile);

    cudamend("run --toolkit 12.4 -- cmake -S . -B build").says("NVIDIA 12.4");
    cudamend("run --toolkit 12.4 -- cmake --build build");
    assert_eq!(cudamend("run --toolkit 12.4 -- build/sine").stdout, "12.4");
}
