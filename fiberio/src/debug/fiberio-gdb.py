"""Teaches gdb about fiberio's fibers, in a live process or a core file.

    (gdb) source fiberio-gdb.py
    (gdb) info fibers
    (gdb) fiber 3 backtrace

It only reads memory, guided by the table in runtime/debugger_map.cc.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import gdb
import gdb.unwinder

WORD = 8
SAVED_REGISTERS = ("rbx", "rbp", "r12", "r13", "r14", "r15", "rip")
DESCRIPTOR, FIBER, LOCK, ANY = 1, 2, 3, 4  # Awaited::Kind.
ADDRESS_IN_IDENTITY = (1 << 48) - 2  # Strand::address_in.
NO_WORKER = -1
RED_ZONE = 128
MISSING_STACK = 'its stack is missing from this core file; see "help gcore"'


def read_bytes(address: int, size: int) -> bytes:
    return bytes(gdb.selected_inferior().read_memory(address, size)) if size else b""


def read(address: int, size: int = WORD, signed: bool = False) -> int:
    return int.from_bytes(read_bytes(address, size), "little", signed=signed)


def read_c_string(address: int) -> str:
    return str(gdb.Value(address).cast(gdb.lookup_type("char").pointer()).string())


def quoted(name: bytes) -> str:
    """Control characters, stray bytes and what the terminal lacks come out as escapes."""
    text = name.replace(b"\\", b"\\\\").replace(b'"', b'\\"').decode(errors="backslashreplace")
    text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    charset = re.findall(r'([\w.-]+)"', gdb.execute("show host-charset", to_string=True))[-1]
    return '"' + text.encode(charset, "backslashreplace").decode(charset) + '"'


@contextlib.contextmanager
def selection_kept() -> Iterator[None]:
    thread, frame = gdb.selected_thread(), gdb.selected_frame()
    try:
        yield
    finally:
        thread.switch()
        frame.select()


class Fiber(NamedTuple):
    number: int
    runtime: int
    address: int
    name: bytes

    def label(self) -> str:
        return f"#{self.number} {quoted(self.name)}" if self.name else f"#{self.number}"


class Program:
    """The fibers of every runtime, as they are while the program stands still."""

    def __init__(self) -> None:
        try:
            root = int(gdb.parse_and_eval("(unsigned long) &fiberio_debugger_map"))
        except gdb.error:
            raise gdb.GdbError("No fiberio here, or its symbols are stripped.") from None
        self.facts: dict[str, int] = {}
        for entry in itertools.count(root + WORD, 2 * WORD):
            if not read(entry):
                break
            self.facts[read_c_string(read(entry))] = read(entry + WORD)

        self.fibers: dict[int, Fiber] = {}
        runtime = read(root)
        self.runtimes = 0
        while runtime:
            self.runtimes += 1
            for address in self.addresses_in(runtime):
                number = len(self.fibers) + 1
                self.fibers[address] = Fiber(number, self.runtimes, address, self.name_of(address))
            runtime = self.field(runtime, "runtime.next")

    def field(self, address: int, name: str, size: int = WORD) -> int:
        return read(address + self.facts[name], size, signed=size < WORD)

    def addresses_in(self, runtime: int) -> Iterator[int]:
        """In the order in which a dump numbers them."""
        shards = self.field(runtime, "runtime.shards")
        for index in reversed(range(self.field(runtime, "runtime.shard_count"))):
            head = shards + index * self.facts["shard.size"] + self.facts["shard.fibers"]
            seen = {0, head}  # The program may have stopped halfway through changing the list.
            node = read(head)
            while node not in seen:
                seen.add(node)
                yield node - self.facts["fiber.hook"]
                node = read(node)

    def name_of(self, fiber: int) -> bytes:
        string = self.field(fiber, "fiber.name")  # libstdc++'s: a pointer, then a size.
        return read_bytes(read(string), read(string + WORD)) if string else b""

    def describe(self, fiber: Fiber) -> str:
        worker = self.field(fiber.address, "fiber.worker", 2)
        if worker == NO_WORKER:
            return f"{fiber.label()}, not started"
        is_open, is_nudged = self.facts["wait_word.open"], self.facts["wait_word.nudged"]
        if not self.field(fiber.address, "fiber.continuation"):
            state = "running"
        elif self.field(fiber.address, "fiber.wait_word", 4) & (is_open | is_nudged) == is_open:
            state = "waiting: " + self.describe_wait(self.field(fiber.address, "fiber.awaited"))
        else:
            state = "runnable"
        return f"{fiber.label()} on worker {worker}, {state}"

    def describe_wait(self, awaited: int) -> str:
        if not self.field(awaited, "awaited.what"):
            return MISSING_STACK
        what = read_c_string(self.field(awaited, "awaited.what"))
        kind = self.field(awaited, "awaited.kind", 1)
        target = self.field(awaited, "awaited.object")
        number = self.field(awaited, "awaited.number", 4)
        if kind == DESCRIPTOR:
            return f"{what} (descriptor {number})"
        if kind == FIBER:
            return f"{what} {self.label_at(target, 'a fiber that has finished')}"
        if kind == ANY:
            cases = (target + index * self.facts["awaited.size"] for index in range(number))
            return f"{what}: " + " | ".join(map(self.describe_wait, cases))
        text = f"{what} ({target:#x})" if target else what
        if kind == LOCK and (holder := read(target) & ADDRESS_IN_IDENTITY):
            text += ", held by " + self.label_at(holder, "a thread or a finished fiber")
        return text

    def label_at(self, address: int, otherwise: str) -> str:
        return self.fibers[address].label() if address in self.fibers else otherwise

    def saved_registers(self, fiber: Fiber) -> dict[str, int] | None:
        """None unless it is suspended."""
        saved = self.field(fiber.address, "fiber.continuation")
        if not saved:
            return None
        if self.facts["sanitized"]:
            saved = read(saved)
        registers = {name: self.field(saved, name) for name in SAVED_REGISTERS}
        return registers | {"rsp": saved + self.facts["rsp"]}

    def select_thread_of(self, fiber: Fiber) -> bool:
        """False if it has not started."""
        started = self.field(fiber.address, "fiber.worker", 2) != NO_WORKER
        host = self.field(fiber.address, "fiber.host")
        for thread in gdb.selected_inferior().threads() if started else ():
            thread.switch()
            # A pthread_t is the thread pointer, which is there even without libthread_db.
            if int(gdb.parse_and_eval("$fs_base")) == self.field(host, "worker.thread"):
                return True
        return False

    def stack_in_use(self, fiber: Fiber) -> range:
        """Inside a coroutine, it is the coroutine's."""
        nested = self.field(fiber.address, "fiber.nested_stack")
        top = read(nested) if nested else self.field(fiber.address, "fiber.stack_top")
        if registers := self.saved_registers(fiber):
            return range(registers["rsp"] - self.facts["rsp"], top)
        if self.select_thread_of(fiber):
            return range(int(gdb.newest_frame().read_register("rsp")) - RED_ZONE, top)
        return range(0)


class FrameId(NamedTuple):
    sp: gdb.Value
    pc: gdb.Value


class Splice(gdb.unwinder.Unwinder):
    """Makes a suspended fiber look like the caller of the thread's innermost frame.

    A core file's registers cannot be set, so it takes an unwinder to get there. This is also a
    frame filter, which hides that one frame.
    """

    def __init__(self) -> None:
        super().__init__("fiberio")
        self.priority = 1000
        self.registers: dict[str, int] | None = None
        self.innermost = (0, 0)
        gdb.unwinder.register_unwinder(None, self, replace=True)

    @staticmethod
    def place_of(frame: Any) -> tuple[int, int]:
        return int(frame.read_register("rsp")), int(frame.read_register("rip"))

    def __call__(self, frame: Any) -> Any:
        if self.registers is None or self.place_of(frame) != self.innermost:
            return None
        values = {
            name: gdb.Value(value.to_bytes(WORD, "little"), frame.read_register(name).type)
            for name, value in self.registers.items()
        }
        # gdb takes a caller that lies lower in memory for a corrupt stack.
        info = frame.create_unwind_info(FrameId(values["rsp"] - WORD, frame.read_register("rip")))
        for name, value in values.items():
            info.add_saved_register(name, value)
        return info

    def filter(self, frames: Iterator[Any]) -> Iterator[Any]:
        return (each for each in frames if self.place_of(each.inferior_frame()) != self.innermost)

    def run(self, registers: dict[str, int], command: str) -> None:
        self.innermost = self.place_of(gdb.newest_frame())
        self.registers = registers
        gdb.frame_filters[self.name] = self
        gdb.invalidate_cached_frames()
        try:
            gdb.execute(f"with backtrace past-main on -- {command}")
        finally:
            self.registers = None
            del gdb.frame_filters[self.name]
            gdb.invalidate_cached_frames()


class InfoFibers(gdb.Command):
    """List fiberio's fibers: number, name, worker, state and what each waits for.
Usage: info fibers"""

    def __init__(self) -> None:
        super().__init__("info fibers", gdb.COMMAND_STACK)

    def invoke(self, argument: str, from_tty: bool) -> None:
        program = Program()
        if not program.fibers:
            print("No fibers.")
        for runtime, fibers in itertools.groupby(program.fibers.values(), lambda f: f.runtime):
            if program.runtimes > 1:
                print(f"Runtime {runtime}:")
            for fiber in fibers:
                print(program.describe(fiber))


class FiberCommand(gdb.Command):
    """Run a command on a fiber's stack.
Usage: fiber NUMBER|NAME|all [COMMAND]
The default is "backtrace". To see variables, try "backtrace -full"."""

    def __init__(self) -> None:
        super().__init__("fiber", gdb.COMMAND_STACK)
        self.splice = Splice()

    def invoke(self, argument: str, from_tty: bool) -> None:
        parts = re.fullmatch(r'\s*(?:"([^"]*)"|#?(\S+))\s*(.*)', argument)
        if parts is None:
            raise gdb.GdbError("Usage: fiber NUMBER|NAME|all [COMMAND]")
        name, word, command = parts.groups()
        program = Program()
        if "rsp" not in program.facts:
            raise gdb.GdbError("Fibers' stacks can be read only on x86-64.")
        chosen = [
            fiber
            for fiber in program.fibers.values()
            if word in ("all", str(fiber.number)) or fiber.name == (word or name).encode()
        ]
        if not chosen:
            raise gdb.GdbError(f'No fiber matches {word or name}; see "info fibers".')

        with selection_kept():
            for fiber in chosen:
                print(program.describe(fiber))
                if registers := program.saved_registers(fiber):
                    if not registers["rip"]:
                        raise gdb.GdbError(f"No backtrace: {MISSING_STACK}.")
                    self.splice.run(registers, command or "backtrace")
                elif program.select_thread_of(fiber):
                    gdb.execute(command or "backtrace")


def segments_of(core: BinaryIO) -> list[tuple[range, int]]:
    """The addresses that each loadable segment of an ELF file holds, and its place in the file."""
    table, size, count = struct.unpack("<32xQ14xHH", core.read(58))
    core.seek(table)
    headers = struct.iter_unpack("<I4xQQ8xQ16x", core.read(size * count))
    loadable = 1
    return [(range(at, at + n), offset) for kind, offset, at, n in headers if kind == loadable]


class Gcore(gdb.Command):
    """Save a core file, with fibers' stacks in it.
Usage: gcore [FILE]
gdb's own gcore gives up on a mapping at its first guard page, and from Linux 6.13 on, fibers'
stacks share mappings with their guards. This one fills them in. The kernel's core files are whole.
"""

    def __init__(self) -> None:
        super().__init__("gcore", gdb.COMMAND_FILES, gdb.COMPLETE_FILENAME)

    def invoke(self, argument: str, from_tty: bool) -> None:
        path = os.path.expanduser(argument.strip()) or f"core.{gdb.selected_inferior().pid}"
        gdb.execute(f"generate-core-file {path}")
        try:
            program = Program()
        except gdb.GdbError:
            return
        with open(path, "r+b") as core, selection_kept():
            segments = segments_of(core)
            for fiber in program.fibers.values() if "rsp" in program.facts else ():
                stack = program.stack_in_use(fiber)
                for addresses, offset in segments:
                    # In the middle of a switch, the two ends belong to different stacks.
                    if stack and stack[0] in addresses and stack[-1] in addresses:
                        with contextlib.suppress(gdb.MemoryError):
                            core.seek(offset + stack.start - addresses.start)
                            core.write(read_bytes(stack.start, len(stack)))
        print("Fibers' stacks are in it, despite any warning above.")


InfoFibers()
FiberCommand()
Gcore()
