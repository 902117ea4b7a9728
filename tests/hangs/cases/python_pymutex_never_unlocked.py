# An extension returns without unlocking its PyMutex, and is called again.
# python: 3.13
# matrix: only
# expect: stall
# certainty: inferred
# advice: A PyMutex records no owner
# marks: 1
# says: mutex: PyMutex
import ctypes

import hang

mutex = ctypes.pointer(ctypes.c_uint8())
ctypes.pythonapi.PyMutex_Lock(mutex)
hang.culprit()
ctypes.pythonapi.PyMutex_Lock(mutex)
