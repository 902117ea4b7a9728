# A module's top level joins a thread that imports the same module.
# expect: deadlock
# certainty: proven
# advice: A module's top-level code runs under its
# marks: 2
# says: import_lock: the import of 'plugin'
import importlib
import sys
from pathlib import Path

Path("plugin.py").write_text("""
import threading, hang

def register():
    hang.culprit()
    import plugin

thread = threading.Thread(target=register)
thread.start()
hang.culprit()
thread.join()
""")
sys.path.append(str(Path.cwd()))
importlib.import_module("plugin")
