"""`fastrec compile`"""

import os
import platform
import subprocess
import sys

import click

from fastrec.commands.common.terminal import note
from fastrec.devices import usable_cores
from fastrec.errors import FastrecError, counted

# Numba's settings for each kind of processor.
_KINDS = {
    "avx2": {"NUMBA_CPU_NAME": "x86-64-v3", "NUMBA_CPU_FEATURES": "+avx2,+fma"},
    "avx512": {"NUMBA_CPU_NAME": "x86-64-v4", "NUMBA_CPU_FEATURES": "+avx512f,+avx512vl"},
    "generic": {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""},
}


def _compile_all() -> None:
    from fastrec.kernels.cpu.runtime import ahead, signatures

    wanted = signatures.listed()
    with ahead.Helpers(usable_cores()) as helpers:
        helpers.add(wanted)
        helpers.finish()
    for each in wanted:  # which loads them, and compiles any that a helper has failed on
        each.compile()
    if None in (folders := {each.folder() for each in wanted}):
        raise FastrecError("no folder can keep the kernels; name a writable one as NUMBA_CACHE_DIR")
    note(f"{counted(len(wanted), 'kernel')} in {os.path.commonpath([*filter(None, folders)])}")


@click.command("compile")
@click.option(
    "--cpu",
    type=click.Choice([*_KINDS], case_sensitive=False),
    help="For any processor of this kind; by default for this one alone.",
)
def command(cpu: str | None) -> None:
    """With --cpu, it prints the environment variables that make later runs use those kernels."""
    if cpu is None:
        _compile_all()
        return
    if cpu != "generic" and platform.machine().lower() not in ("x86_64", "amd64"):
        raise click.UsageError(f"--cpu {cpu} is for x86; here there is only --cpu generic")
    # Numba reads them once, and may have been imported already.
    line = [sys.executable, "-m", "fastrec", "compile"]
    if status := subprocess.run(line, env=os.environ | _KINDS[cpu]).returncode:
        sys.exit(status)
    click.echo("\n".join(f"{name}={value}" for name, value in _KINDS[cpu].items()))
