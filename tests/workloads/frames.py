"""Spends time in known places, and writes the interpreter's own account of each stack to the file `stacks`.

Each line there has a step's name, and then `function:line` for each frame from the innermost. Only built-in modules are
imported, so that a bare interpreter can run this.
"""

import _thread
import posix
import sys
import time

# The scale of the steps that compute. An emulated machine needs less.
WORK = int(sys.argv[1])


def note(step: str) -> tuple:
    frame, words = sys._getframe(1), [step]
    while frame:
        code = frame.f_code
        words.append(f"{getattr(code, 'co_qualname', code.co_name)}:{frame.f_lineno}")
        frame = frame.f_back
    with open("stacks", "ab") as stacks:
        stacks.write(" ".join(words).encode() + b"\n")
    return ()


class Shop:
    def price(self, item: int) -> int:
        return sum(range(WORK), *note("price"))

    def sort(self) -> list:
        return sorted([1], key=self.price)


def größe(depth: int) -> object:
    if depth:
        yield from größe(depth - 1)
    else:
        yield sum(range(WORK), *note("generator"))


def 待つ() -> None:
    time.sleep(0.05, *note("sleep"))


def release(lock: _thread.LockType) -> None:
    time.sleep(0.05)
    lock.release(*note("waker"))
    posix.write(posix.pipe()[1], bytes(1 << 20), *note("hang"))


def wait() -> None:
    lock = _thread.allocate_lock()
    lock.acquire()
    _thread.start_new_thread(release, (lock,))
    lock.acquire(*note("woken"))


def in_child() -> None:
    if posix.fork() == 0:
        sum(range(WORK), *note("child"))
        posix._exit(0)
    posix.wait()


def reuse_addresses() -> None:
    """Runs functions that are freed at once, so that each comes to lie where the last one did."""
    for number in range(10, 30):
        names = {}
        exec(compile(f"def made_{number}(): sum(range({WORK // 10}))", "made.py", "exec"), names)
        names[f"made_{number}"]()
        names.clear()


def main() -> None:
    """Begins when the FIFO `go` is opened, and ends when `end` is."""
    open("ready", "wb").close()
    open("go", "rb").close()
    Shop().sort()
    list(größe(2))
    待つ()
    in_child()
    reuse_addresses()
    wait()
    open("done", "wb").close()
    open("end", "rb").close()


main()
