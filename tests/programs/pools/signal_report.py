"""Asks for a report by SIGUSR2, and waits until it is written."""

import glob
import signal
import time

signal.raise_signal(signal.SIGUSR2)
while not glob.glob("whyoom-reports/*-signal.json"):
    time.sleep(0.01)
