# The caller of backward() waits in the engine while the device's worker thread is inside one node,
# whose fixed-point iteration swings between two values and never converges.
# expect: stall
# certainty: inferred
# advice: backward() cannot return before this node and | It is still computing
# marks: 2
# says: computing.*autograd node EquilibriumBackward
# torch: 1.13
import ctypes

import torch

import hang


def pretend_accelerator():
    """The engine gives each device a worker thread. This registers "ve" as a copy of the meta device."""
    c10 = ctypes.CDLL(next(line.split()[-1] for line in open("/proc/self/maps") if "/libc10.so" in line))
    guards = (ctypes.c_void_p * 17).in_dll(c10, "_ZN3c104impl26device_guard_impl_registryE")
    meta_vtable = ctypes.c_void_p.from_address(guards[14]).value
    methods = (ctypes.c_void_p * 64).from_buffer_copy(ctypes.string_at(meta_vtable, 512))
    device_type = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(lambda _: 16)
    methods[0] = ctypes.cast(device_type, ctypes.c_void_p)
    guard = ctypes.c_void_p(ctypes.addressof(methods))
    guards[16] = ctypes.addressof(guard)
    return guard, methods, device_type


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    __torch_dispatch__ = classmethod(lambda cls, op, *args, **kwargs: "is_same_size" in str(op) or cls())

    def __new__(cls):
        return torch.Tensor._make_wrapper_subclass(cls, (), device="ve:0")


class Equilibrium(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return OnDevice()

    @staticmethod
    def backward(ctx, grad):
        jacobian, v = -torch.eye(8), torch.zeros(8)
        hang.culprit()
        while (v - (v := jacobian @ v + 1)).norm() > 1e-6: pass
        return v


keep_alive = pretend_accelerator()
loss = Equilibrium.apply(torch.ones(8, requires_grad=True))
hang.waiter()
loss.backward(OnDevice())
