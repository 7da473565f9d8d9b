"""Runs the program that the first argument names. With `fixed` after it, the program follows whyoom's advice.

The lines that a finding may point at end with the program's name.
"""

import os
import runpy
import sys

MIB = 1 << 20


def launch(programs):
    runpy.run_path(f"{os.path.dirname(__file__)}/../autograd_at_exit.py")
    programs[sys.argv[1]](*[True for word in sys.argv[2:] if word == "fixed"])
