// Lets torch's dispatch macros take `tensor.type()`, as they did before torch 2.6.
#ifndef PORTED_DISPATCH_ON_TYPE_H
#define PORTED_DISPATCH_ON_TYPE_H

#include <ATen/ATen.h>
#include <ATen/Dispatch.h>
#include <torch/version.h>

#if TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= 206
namespace detail {
inline at::ScalarType scalar_type(const at::DeprecatedTypeProperties &type) { return type.scalarType(); }
} // namespace detail
#endif

#endif
