"""Runs the program that the first argument names. With `fixed` after it, the program follows whyoom's advice.

The lines that a finding may point at end with the program's name.
"""

import atexit
import sys
import time

MIB = 1 << 20


def launch(programs):
    # PyTorch can abort, watched or not, if Python shuts down while autograd's thread is still letting go of its task.
    atexit.register(time.sleep, 0.5)
    programs[sys.argv[1]](*[True for word in sys.argv[2:] if word == "fixed"])
