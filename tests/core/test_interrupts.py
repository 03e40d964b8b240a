"""Signals, in small processes that do not import TensorFlow."""

import signal
import subprocess
import sys
import threading
import time

import pytest

from rlzoo.core import interrupts

START = """
import ctypes, hashlib, os, signal, sys, time
from rlzoo.core import interrupts
with interrupts.held() as signals:
    print(flush=True)
"""


def second_signal(work, number):
    """Sends the signal again and again, until the process ends."""
    line = [sys.executable, "-c", f"{START}    {work}"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        process.stdout.readline()
        for _ in range(100):
            process.send_signal(number)
            time.sleep(0.3)
            if process.poll() is not None:
                break
        process.kill()
        return process.wait(), process.stdout.read()


@pytest.mark.slow
def test_a_second_signal_ends_native_code():
    compiling = "hashlib.pbkdf2_hmac('sha256', b'', b'', 2**31 - 1)"
    assert second_signal(compiling, signal.SIGINT) == (130, b"")


@pytest.mark.slow
def test_a_second_signal_is_raised_where_python_can_be_reached():
    hanging = "try: time.sleep(999)\n    finally: print('tidied', end='')"
    assert second_signal(hanging, signal.SIGTERM) == (143, b"tidied")


def test_a_notice_may_repeat(monkeypatch):
    monkeypatch.setattr(interrupts, "_SECONDS_OF_ONE_ORDER", -1)
    with pytest.raises(SystemExit), interrupts.held() as signals:
        for number in signal.SIGXCPU, signal.SIGXCPU, signal.SIGTERM:
            signal.raise_signal(number)
        time.sleep(0.1)
        signals.append("done")
    assert signals == [signal.SIGXCPU, signal.SIGXCPU, signal.SIGTERM, "done"]


@pytest.mark.parametrize("handler", [signal.SIG_IGN, lambda *_: None])
def test_nohup_and_a_caller_s_own_handler_are_respected(handler):
    before = signal.signal(signal.SIGHUP, handler)
    with interrupts.held() as signals:
        signal.raise_signal(signal.SIGHUP)
    assert signal.signal(signal.SIGHUP, before) is handler and not signals


def test_a_forked_process_can_be_ended_and_ends_alone():
    script = f"""{START}
    if not (child := os.fork()):
        signal.raise_signal(signal.SIGTERM)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == signal.SIGTERM
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


def test_a_run_in_another_thread_can_be_told_to_stop():
    ended = []

    def run():
        with pytest.raises(SystemExit), interrupts.held() as signals:
            while not signals:
                time.sleep(0.01)
        ended.append(signals)

    (thread := threading.Thread(target=run)).start()
    while not interrupts.announce(signal.SIGTERM):
        time.sleep(0.01)
    thread.join()
    assert ended == [[signal.SIGTERM]] and not interrupts.announce(signal.SIGTERM)
