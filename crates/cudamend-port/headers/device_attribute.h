// CUDA 13 took some members out of cudaDeviceProp. Their values remain as attributes of the device.
#ifndef PORTED_DEVICE_ATTRIBUTE_H
#define PORTED_DEVICE_ATTRIBUTE_H

#include <cuda_runtime_api.h>

// The properties do not hold the device's number, so the device is found by its place on the PCI bus.
inline int device_attribute(const cudaDeviceProp &properties, cudaDeviceAttr attribute) {
  const auto read = [](int device, cudaDeviceAttr wanted) {
    int value = 0;
    cudaDeviceGetAttribute(&value, wanted, device);
    return value;
  };
  int count = 0;
  cudaGetDeviceCount(&count);
  for (int device = 0; device < count; ++device) {
    if (read(device, cudaDevAttrPciDomainId) == properties.pciDomainID &&
        read(device, cudaDevAttrPciBusId) == properties.pciBusID &&
        read(device, cudaDevAttrPciDeviceId) == properties.pciDeviceID) {
      return read(device, attribute);
    }
  }
  return 0;
}

#endif
