"""What the host calls. This module's top level runs at build time, while there are still files."""

import linecache
import re
import sys
import traceback
from collections.abc import Callable
from io import TextIOWrapper
from typing import cast

import probebox
from componentize_py_types import Err
from recipe import start
from wit_world.imports import output, probes, types

# componentize-py mounts each folder of the module path at a number.
MOUNT = re.compile(r'(?<=File ")/\d+/')


def describe(error: BaseException) -> str:
    return MOUNT.sub("", "".join(traceback.format_exception(error))).rstrip()


def prepare_tracebacks() -> None:
    """Keeps the recipe's source, and has `traceback` import what it would at its first use."""
    for module in list(sys.modules.values()):
        file = getattr(module, "__file__", None) or ""
        if file.startswith("/0/"):
            # An entry without a time is never checked against its file.
            linecache.cache[file] = (0, None, linecache.getlines(file), file)
    try:
        eval(compile("é + stärt", "/0/", "eval"))
    except NameError as error:
        describe(error)
    for module_name in ("ast", "unicodedata"):
        __import__(module_name)


def call(function: Callable[[], None]) -> None:
    try:
        function()
    except probebox.Error as error:
        raise Err(types.Error(types.ErrorKind[error.kind.upper()], str(error))) from None
    except BaseException as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        output.note(describe(error.with_traceback(frames)))
        raise Err(types.Error(types.ErrorKind.OTHER, f"{type(error).__name__}: {error}")) from None
    finally:
        sys.stdout.flush()
        sys.stderr.flush()


running = probebox.Recipe()


def begin() -> None:
    global running
    running = start() or running


class Lifecycle:
    def start(self) -> None:
        call(begin)

    def events(self, batch: probes.Batch) -> None:
        call(lambda: running.events(probebox.Events(batch)))

    def tick(self) -> None:
        call(lambda: running.tick())

    def finish(self) -> None:
        call(lambda: running.finish())


prepare_tracebacks()
# Printed lines keep their place among tables and events.
cast("TextIOWrapper", sys.stdout).reconfigure(line_buffering=True)
