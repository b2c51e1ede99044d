"""Trainers that stay alive and take short turns, so that all meet the same load on the host."""

import json
import os
import shlex
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness import BenchmarkError


class Trainer:
    """A process that adds a JSON line with `tokens_per_s` to `log` after each step."""

    def __init__(
        self, command: Sequence[object], log: Path, variables: Mapping[str, object] | None = None
    ) -> None:
        self.words = [str(word) for word in command]
        self.log = log
        self.messages = tempfile.TemporaryFile("w+")  # noqa: SIM115 (close() does it)
        environment = os.environ | {name: str(value) for name, value in (variables or {}).items()}
        try:
            self.process = subprocess.Popen(
                self.words,
                stdout=self.messages,
                stderr=self.messages,
                env=environment,
                start_new_session=True,  # or the shell's job control would wake it
            )
        except OSError as error:
            raise BenchmarkError(f"cannot start {self.words[0]}: {error.strerror}") from error

    def lines(self) -> list[str]:
        return self.log.read_text().split("\n")[:-1] if self.log.exists() else []

    def take_turn(self, steps: int) -> float:
        """The median tokens/s of `steps` steps, after the one that the pause interrupted."""
        first = len(self.lines()) + 1
        self.process.send_signal(signal.SIGCONT)
        while len(lines := self.lines()) < first + steps:
            if self.process.poll() is not None:
                self.messages.seek(0)
                raise BenchmarkError(
                    f"{shlex.join(self.words)} ended with status {self.process.returncode}:\n"
                    f"{self.messages.read()[-4000:]}"
                )
            time.sleep(0.1)
        self.process.send_signal(signal.SIGSTOP)
        return float(statistics.median(json.loads(line)["tokens_per_s"] for line in lines[first:]))

    def last_record(self) -> dict[str, str]:
        return dict(json.loads(self.lines()[-1]))

    def peak_resident_mib(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) / 1024

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self.messages.close()
