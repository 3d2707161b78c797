"""Makes aclnn calls through the emulator's C interface, without torch_npu's task queue."""

import contextlib
import ctypes
from ctypes import byref, c_bool, c_float, c_int64, c_uint64, c_void_p

import torch
import torch_npu

NCHW, ND, FRACTAL_NZ = 0, 2, 29
DTYPES = {
    torch.float32: 0,
    torch.float16: 1,
    torch.int64: 9,
    torch.float64: 11,
    torch.bool: 12,
    torch.complex64: 16,
    torch.bfloat16: 27,
    torch.complex32: 33,
}

runtime, opapi = ctypes.CDLL("libascendcl.so"), ctypes.CDLL("libopapi.so")
runtime.aclGetRecentErrMsg.restype = ctypes.c_char_p
opapi.aclCreateTensor.restype = opapi.aclCreateIntArray.restype = c_void_p


class Refused(Exception):
    pass


def checked(status):
    if status != 0:
        raise Refused(f"{status} {runtime.aclGetRecentErrMsg().decode()}")


def int64s(values):
    return (c_int64 * len(values))(*values), c_uint64(len(values))


def described(tensor, format=ND, **changes):
    """Returns the arguments of aclCreateTensor in order. Keywords replace single ones."""
    storage = tensor.untyped_storage()
    return {
        "shape": tensor.shape,
        "dtype": DTYPES[tensor.dtype],
        "strides": tensor.stride(),
        "offset": tensor.storage_offset(),
        "format": format,
        "elements": storage.nbytes() // tensor.element_size(),
        "address": storage.data_ptr(),
    } | changes


def create_tensor(shape, dtype, strides, offset, format, elements, address):
    layout = *int64s(shape), dtype, int64s(strides)[0], c_int64(offset), format
    return c_void_p(opapi.aclCreateTensor(*layout, *int64s([elements]), c_void_p(address)))


def convert(argument, cleanup):
    if isinstance(argument, torch.Tensor):
        argument = described(argument)
    if isinstance(argument, dict):
        handle = create_tensor(**argument)
        cleanup.callback(opapi.aclDestroyTensor, handle)
        return handle
    if isinstance(argument, list):
        handle = c_void_p(opapi.aclCreateIntArray(*int64s(argument)))
        cleanup.callback(opapi.aclDestroyIntArray, handle)
        return handle
    scalar_types = {bool: c_bool, int: c_int64, float: c_float}
    return scalar_types[type(argument)](argument) if type(argument) in scalar_types else argument


def call(name, *arguments, workspace=None, stream=None, between_phases=None):
    workspace = torch.empty(4096, device="npu") if workspace is None else workspace
    torch_npu.npu.synchronize()
    size, executor = c_uint64(), c_void_p()
    with contextlib.ExitStack() as cleanup:
        converted = [convert(argument, cleanup) for argument in arguments]
        checked(getattr(opapi, name + "GetWorkspaceSize")(*converted, byref(size), byref(executor)))
        if between_phases:
            between_phases(cleanup)
        checked(getattr(opapi, name)(c_void_p(workspace.data_ptr()), size, executor, stream))


def npu(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="npu")
